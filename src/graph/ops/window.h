// What convolution and pooling share.
#pragma once

#include "lockstep/ops.h"

namespace lockstep {

// Throws Error unless the window has a sensible size, stride and pad for each spatial axis.
void check_window(const Shape& input, const Window& window);

// The spatial extents of a convolution's result.
Shape convolved_extents(const Shape& input, const Window& window);

// Kernels and libraries take two or three spatial axes, so one gets an axis of size 1 before it.
Shape at_least_2d(const Shape& shape);
Window at_least_2d(Window window);

}  // namespace lockstep
