// The table of a rotary position embedding.
#pragma once

#include "lockstep/ops.h"

namespace lockstep::inline graph {

// For each position and frequency, the matrix [[cos, sin], [-sin, cos]] times `magnitude`. The
// result has the axes of the positions, and then 2 x 2 x frequencies. It has no gradient.
Value rotations(Value positions, Value frequencies, float magnitude);

}  // namespace lockstep::inline graph
