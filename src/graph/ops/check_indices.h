// Checking labels on the device, without making the host wait.
#pragma once

#include <optional>

#include "lockstep/ops.h"

namespace lockstep {

// Where faults are recorded for the host to find later. Both are external.
struct FaultRecord {
  Value raised;  // One element.
  Value detail;  // Two: the site and the label.
};

// The labels rounded toward zero, with -1 for those that are ignored. One outside [0, limit) also
// gives -1, and is recorded under `site`.
Value check_indices(Value labels, Index limit, std::optional<int> ignored, int site,
                    const FaultRecord& record);

}  // namespace lockstep
