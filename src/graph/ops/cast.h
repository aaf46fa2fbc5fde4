// The op that an array of integers enters a net through.
#pragma once

#include "graph/ops/check_indices.h"

namespace lockstep::inline graph {

// Returns an Int32 or Byte value as floats. An integer that no float equals gives 0, and is
// recorded as a fault of `site`. The second element of the record's detail then has that integer's
// bits.
Value cast(Value integers, int site, const FaultRecord& record);

}  // namespace lockstep::inline graph
