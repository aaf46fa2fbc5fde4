#include "graph/ops/along.h"

#include <numeric>

#include "core/error.h"
#include "core/layout.h"

namespace lockstep::inline graph {

Value along(int axis, Value whole, Value part) {
  const int after = whole.shape().rank() - axis - part.shape().rank();
  return reshape(part, part.shape().joined(Shape(std::vector<Index>(after, 1))));
}

Value positions_along(int axis, Value whole) {
  const Index count = whole.shape()[axis];
  if (count > kExactInFloat)
    fail("axis {} of {} is too long to index with floats.", axis, whole.shape());
  Tensor positions(Shape{count});
  std::iota(positions.values.begin(), positions.values.end(), 0.0F);
  return along(axis, whole, constant(whole, std::move(positions)));
}

}  // namespace lockstep::inline graph
