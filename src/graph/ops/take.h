// What ops need of indexing, beyond the public `take`.
#pragma once

#include "lockstep/ops.h"

namespace lockstep::inline graph {

// The transpose of `take`: `slices` along the axis, each the sum of the slices of x that name it.
Value add_by_index(Value x, int axis, Value indices, Index slices);

}  // namespace lockstep::inline graph
