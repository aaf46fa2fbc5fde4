// A reduction that only the solver needs. The others are in the public header.
#pragma once

#include "lockstep/ops.h"

namespace lockstep::inline graph {

// Does not store the squares. Has no gradient.
Value sum_of_squares(Value x, const Axes& axes);

}  // namespace lockstep::inline graph
