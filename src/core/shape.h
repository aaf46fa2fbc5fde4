// Functions on shapes that the public API does not need.
#pragma once

#include "lockstep/shape.h"

namespace lockstep::inline core {

// The shape without its axes of extent 1.
Shape squeezed(const Shape& shape);

}  // namespace lockstep::inline core
