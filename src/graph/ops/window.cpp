#include "graph/ops/window.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/layout.h"

namespace lockstep::inline graph {

void check_window(const Shape& input, const Window& window) {
  const int axes = input.rank() - 2;
  if (axes < 0) fail("the bottom is {}, but needs a batch axis and a channel axis.", input);
  const auto check = [&](const char* name, const std::vector<Index>& numbers, Index least) {
    constexpr Index kMost = 1 << 24;
    if (std::ssize(numbers) != axes) fail("the {} needs {}.", name, counted(axes, "number"));
    if (std::ranges::any_of(numbers,
                            [&](Index number) { return number < least || number > kMost; })) {
      fail("the {} is {}, but must be from {} to {}.", name, fmt::join(numbers, "x"), least, kMost);
    }
  };
  check("kernel size", window.size, 1);
  check("stride", window.stride, 1);
  check("pad", window.pad, 0);
  if (!window.dilation.empty()) check("dilation", window.dilation, 1);
}

bool is_pointwise(const Window& window, int axis) {
  const int spatial = axis - 2;
  return spatial >= 0 && window.size[spatial] == 1 && window.stride[spatial] == 1 &&
         window.pad[spatial] == 0;
}

Shape convolved_extents(const Shape& input, const Window& window) {
  std::vector<Index> extents;
  for (int i = 0; i < std::ssize(window.size); ++i) {
    const Index reach = window.dilation[i] * (window.size[i] - 1) + 1;
    const Index room = input[2 + i] + 2 * window.pad[i] - reach;
    if (room < 0) {
      fail("the kernel of {} reaches past the bottom of {}. Add padding, or use larger images.",
           fmt::join(window.size, "x"), input);
    }
    extents.push_back(room / window.stride[i] + 1);
  }
  return Shape(std::move(extents));
}

Tensor window_positions(const Window& window, int axis, Index outputs) {
  const Shape table{window.size[axis], outputs};
  if (table.count() > kExactInFloat) fail("windows of {} are too many.", table);
  Tensor positions(table);
  const Index dilation = window.dilation.empty() ? 1 : window.dilation[axis];
  for (Index k = 0; k < table.count(); ++k) {
    const Index position =
        k / outputs * dilation + k % outputs * window.stride[axis] - window.pad[axis];
    positions.values[k] = static_cast<float>(position);
  }
  return positions;
}

Shape at_least_2d(const Shape& shape) {
  if (shape.rank() >= 4) return shape;
  return {shape[0], shape[1], 1, shape.count(2)};
}

Window at_least_2d(Window window) {
  const std::size_t missing = 2 - std::min<std::size_t>(window.size.size(), 2);
  for (auto* numbers : {&window.size, &window.stride, &window.dilation}) {
    numbers->insert(numbers->begin(), missing, 1);
  }
  window.pad.insert(window.pad.begin(), missing, 0);
  return window;
}

}  // namespace lockstep::inline graph
