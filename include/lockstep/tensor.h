// An array of floats in host memory, in Caffe's axis order.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/shape.h"

namespace lockstep {

struct Tensor {
  Tensor() = default;
  explicit Tensor(Shape extents, float value = 0)
      : shape(std::move(extents)), values(shape.count(), value) {}
  Tensor(Shape extents, std::vector<float> elements)
      : shape(std::move(extents)), values(std::move(elements)) {}

  Shape shape{0};
  std::vector<float> values;  // The last axis varies fastest.
};

// Keyed by blob name.
using Tensors = std::map<std::string, Tensor>;

}  // namespace lockstep
