// Checking labels on the device, without making the host wait.
#pragma once

#include <optional>

#include "lockstep/ops.h"

namespace lockstep::inline graph {

// Where faults are recorded for the host to find later. Both values are external.
struct FaultRecord {
  Value raised;  // One element.
  Value detail;  // Two elements: the site, and the number that it refused.
};

enum class FractionalIndices { Refused, Truncated };

// Returns the labels, with -1 for each ignored label. A label that is outside [0, limit), or is a
// refused fraction, also gives -1, and is recorded as a fault of `site`.
Value check_indices(Value labels, Index limit, std::optional<int> ignored,
                    FractionalIndices fractions, int site, const FaultRecord& record);

}  // namespace lockstep::inline graph
