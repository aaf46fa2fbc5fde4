// Helpers that broadcast an array along chosen axes of another array.
#pragma once

#include "lockstep/ops.h"

namespace lockstep::inline graph {

// Reshapes `part` so that it broadcasts with its first axis on `axis` of `whole`.
Value along(int axis, Value whole, Value part);
// The indices 0, 1, 2... along an axis of `whole`, shaped to broadcast against it.
Value positions_along(int axis, Value whole);

}  // namespace lockstep::inline graph
