// A reduction that only the solver needs. The other reductions are in lockstep/ops.h.
#pragma once

#include "lockstep/ops.h"

namespace lockstep::inline graph {

// Sums the squares without storing them. It has no gradient.
Value sum_of_squares(Value x, const Axes& axes);

}  // namespace lockstep::inline graph
