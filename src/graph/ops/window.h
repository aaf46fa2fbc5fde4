// The window arithmetic that convolution and pooling share.
#pragma once

#include "lockstep/ops.h"

namespace lockstep::inline graph {

// Throws Error unless the window has a sensible size, stride and pad for each spatial axis.
void check_window(const Shape& input, const Window& window);

// Whether this axis of a feature map is spatial, and each output along it reads only the input at
// the same position.
bool is_pointwise(const Window& window, int axis);

// The spatial extents of a convolution's result.
Shape convolved_extents(const Shape& input, const Window& window);

// For one spatial axis, a table of input positions, with a row for each position in the window and
// a column for each output.
Tensor window_positions(const Window& window, int axis, Index outputs);

// Kernels and libraries take two or three spatial axes, so a shape with fewer gets leading spatial
// axes of size 1.
Shape at_least_2d(const Shape& shape);
Window at_least_2d(Window window);

}  // namespace lockstep::inline graph
