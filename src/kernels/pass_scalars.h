// The numbers that change from one pass of a program to the next.
#pragma once

#include <array>

#include "lockstep/shape.h"

namespace lockstep::inline kernels {

// The host computes these factors from the iteration. With loss scaling, AdjustLossScale replaces
// them, since only the device knows in time how many updates were skipped.
struct UpdateFactors {
  static constexpr Index kFloats = 4;

  float unscale = 1;          // 1 over the loss scale.
  float bias_correction = 1;  // Adam's, for both moments.
  float delta = 0;            // What Adam adds to the root of its uncorrected second moment.
  float average_gain = 1;     // The weights' share in their new average.
};

// Kernels read these scalars from device memory, so a program's steps never change.
struct PassScalars {
  Index position = 0;  // Where the global batch starts in the stream of samples.
  float rate = 0;
  int iteration = 0;
  UpdateFactors factors;
  std::array<float, 2> requests{};  // Flags: whether this rank asks for a snapshot, and for a stop.
};

}  // namespace lockstep::inline kernels
