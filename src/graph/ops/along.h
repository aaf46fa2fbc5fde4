// Arrays that line up with some axes of another.
#pragma once

#include "lockstep/ops.h"

namespace lockstep::inline graph {

// Reshapes `part` so that it broadcasts with its first axis on `axis` of `whole`.
Value along(int axis, Value whole, Value part);
// 0, 1, 2... along an axis of `whole`, ready to broadcast.
Value positions_along(int axis, Value whole);

}  // namespace lockstep::inline graph
