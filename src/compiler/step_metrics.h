// The few numbers that a pass leaves for the host.
//
// On the device they lie right after the gradients. So the last gradient bucket sums them over the
// ranks for free, and every rank learns of a fault or a signal in the same iteration.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "lockstep/shape.h"

namespace lockstep::inline compiler {

class StepMetrics {
 public:
  // Offsets, in floats.
  static constexpr Index kFaults = 0;
  static constexpr Index kLoss = 1;
  static constexpr Index kStopFlags = 2;  // Two floats, as in PassScalars.
  static constexpr Index kScaleAfterSkip = 4;
  static constexpr Index kOutputs = 5;  // From here on: the outputs that are partial sums.
  // The metrics are followed by this rank's FaultRecord::detail, which is not summed.
  static constexpr Index kFaultDetailFloats = 2;

  explicit StepMetrics(std::span<const float> values = std::array<float, kOutputs>())
      : values_(values.begin(), values.end()) {}

  bool has_fault() const { return values_[kFaults] != 0; }
  float loss() const { return values_[kLoss]; }
  // Whether any rank had been asked for a snapshot, or to stop.
  bool wants_snapshot() const { return values_[kStopFlags] > 0; }
  bool wants_stop() const { return values_[kStopFlags + 1] > 0; }
  // The new loss scale if an overflow skipped the update, or else 0.
  float scale_after_skip() const { return values_[kScaleAfterSkip]; }
  std::vector<float> output(Index offset, Index count) const {
    return {values_.begin() + offset, values_.begin() + offset + count};
  }

 private:
  std::vector<float> values_;
};

}  // namespace lockstep::inline compiler
