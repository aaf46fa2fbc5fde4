// The transpose of `take`, which the public header does not need.
#pragma once

#include "lockstep/ops.h"

namespace lockstep {

// An array of `slices` along the axis, each the sum of the slices of x whose index names it.
Value add_by_index(Value x, int axis, Value indices, Index slices);

}  // namespace lockstep
