// What convolution and pooling share.
#pragma once

#include "lockstep/ops.h"

namespace lockstep::inline graph {

// Throws Error unless the window has a sensible size, stride and pad for each spatial axis.
void check_window(const Shape& input, const Window& window);

// Whether this axis of a map is a spatial one along which each output reads only its own place.
bool is_pointwise(const Window& window, int axis);

// The spatial extents of a convolution's result.
Shape convolved_extents(const Shape& input, const Window& window);

// Along one spatial axis, the input under each place of the window (rows) for each output
// (columns).
Tensor window_positions(const Window& window, int axis, Index outputs);

// Kernels and libraries take two or three spatial axes, so fewer get axes of size 1 before them.
Shape at_least_2d(const Shape& shape);
Window at_least_2d(Window window);

}  // namespace lockstep::inline graph
