// Lining a small array up with some axes of a large one.
#pragma once

#include "lockstep/ops.h"

namespace lockstep {

// Reshapes `part` so that it broadcasts with its first axis on `axis` of `whole`.
inline Value along(int axis, Value whole, Value part) {
  const int after = whole.shape().rank() - axis - part.shape().rank();
  return reshape(part, part.shape().joined(Shape(std::vector<Index>(after, 1))));
}

}  // namespace lockstep
