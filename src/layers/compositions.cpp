#include "layers/compositions.h"

#include <cmath>
#include <numeric>

#include "core/error.h"
#include "graph/ops/along.h"
#include "graph/ops/window.h"

namespace lockstep::inline layers {

Value sign(Value x) { return greater(x, 0) - greater(0, x); }

Value abs(Value x) { return x * sign(x); }

Value softplus(Value x) { return relu(x) + log(1 + exp(where(x, -x, x))); }

Value slice(Value x, int axis, Index first, Index count) {
  const Index rest = x.shape()[axis] - first - count;
  return first == 0 && rest == 0 ? x : split(x, axis, {first, count, rest})[1];
}

TopK top_k(Value x, int axis, Index k) {
  constexpr Index kMost = 4096;  // Each takes a round of ops.
  if (k < 1 || k > std::min(x.shape()[axis], kMost)) {
    fail("cannot take the {} largest of {}. Ask for 1 to {}.", k, x.shape()[axis],
         std::min(x.shape()[axis], kMost));
  }
  const Value positions = positions_along(axis, x);
  Value left = broadcast(positions, x.shape());  // -1 once taken.
  Values values;
  Values places;
  for (Index i = 0; i < k; ++i) {
    const Value most = largest(where(left + 1, x, -INFINITY), {axis});
    places.push_back(largest(where(equal(x, most), left, -1), {axis}));
    const Value chosen = equal(positions, places.back());
    values.push_back(sum(where(chosen, x, 0), {axis}));
    left = where(chosen, -1, left);
  }
  return {concat(values, axis), concat(places, axis)};
}

Value windows_of(Value x, const Window& window, const Shape& outputs) {
  const int axes = outputs.rank();
  const int first = x.shape().rank() - axes;
  const Shape leading = x.shape().slice(0, first);
  const Shape result = leading.joined({Shape(window.size).count()}).joined(outputs);
  std::vector<int> order(first + 2 * axes);
  std::iota(order.begin(), order.end(), 0);
  for (int i = 0; i < axes; ++i) {
    x = take(x, first + 2 * i, constant(x, window_positions(window, i, outputs[i])));
    order[first + i] = first + 2 * i;
    order[first + axes + i] = first + 2 * i + 1;
  }
  return reshape(transpose(x, order), result);
}

}  // namespace lockstep::inline layers
