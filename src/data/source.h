// A data set whose samples can be read in any order.
#pragma once

#include <span>
#include <vector>

#include "core/handle.h"
#include "core/random.h"
#include "lockstep/shape.h"

namespace lockstep {

class Source : public Interface {
 public:
  virtual Index size() const = 0;
  // Of one sample, for each top.
  virtual std::vector<Shape> shapes() const = 0;
  // Writes a sample's tops, in Caffe's order. All its random choices come from `key`.
  virtual void read(Index index, RandomKey key, std::span<float* const> tops) = 0;
};

}  // namespace lockstep
