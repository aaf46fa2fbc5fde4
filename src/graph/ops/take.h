// Indexing that other ops need, beyond the public `take`.
#pragma once

#include "lockstep/ops.h"

namespace lockstep::inline graph {

// The transpose of `take`. The result has `slices` slices along the axis, and slice i is the sum of
// the slices of x whose index is i.
Value add_by_index(Value x, int axis, Value indices, Index slices);

}  // namespace lockstep::inline graph
