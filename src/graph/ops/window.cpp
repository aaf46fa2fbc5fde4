#include "graph/ops/window.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"

namespace lockstep {

void check_window(const Shape& input, const Window& window) {
  const int axes = input.rank() - 2;
  if (axes < 1 || axes > 3) {
    fail("the bottom is {}, but needs a batch axis, a channel axis and one to three more.", input);
  }
  const auto check = [&](const char* name, const std::vector<Index>& numbers, Index least) {
    constexpr Index kMost = 1 << 24;
    if (std::ssize(numbers) != axes) fail("the {} needs {}.", name, counted(axes, "number"));
    if (std::ranges::min(numbers) < least || std::ranges::max(numbers) > kMost) {
      fail("the {} is {}, but must be from {} to {}.", name, fmt::join(numbers, "x"), least, kMost);
    }
  };
  check("kernel size", window.size, 1);
  check("stride", window.stride, 1);
  check("pad", window.pad, 0);
  if (!window.dilation.empty()) check("dilation", window.dilation, 1);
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

Shape at_least_2d(const Shape& shape) {
  return shape.rank() == 3 ? Shape{shape[0], shape[1], 1, shape[2]} : shape;
}

Window at_least_2d(Window window) {
  if (window.size.size() > 1) return window;
  for (auto* numbers : {&window.size, &window.stride, &window.dilation}) {
    numbers->insert(numbers->begin(), 1);
  }
  window.pad.insert(window.pad.begin(), 0);
  return window;
}

}  // namespace lockstep
