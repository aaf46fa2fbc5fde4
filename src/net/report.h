// The few numbers that a pass leaves for the host. They lie after the gradients, so the last bucket
// sums them over the ranks, and every rank learns of a fault or a signal in the same iteration.
#pragma once

#include "lockstep/shape.h"

namespace lockstep::report {

inline constexpr Index kFaults = 0;  // How many ranks met a bad label.
inline constexpr Index kLoss = 1;
inline constexpr Index kSnapshotRequests = 2;  // These two count the ranks that ask.
inline constexpr Index kStopRequests = 3;
// The new loss scale if an overflow skipped the update, or else 0. It is written after the sum.
inline constexpr Index kScaleAfterSkip = 4;
inline constexpr Index kOutputs = 5;  // Then the outputs that are summed over ranks, by name.

// After those, and not summed: this rank's FaultRecord::detail.
inline constexpr Index kDetailFloats = 2;

}  // namespace lockstep::report
