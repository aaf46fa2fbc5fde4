// The table of a rotary position embedding.
#pragma once

#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

// A row is a token, and a column a frequency. Each gets the matrix [[cos, sin], [-sin, cos]]. The
// angles are rounded to FP32, as they are where the models are trained.
struct Rotations : ScalarMapKernel {
  const float* positions;
  const float* frequencies;
  float* table;  // Tokens x 2 x 2 x frequencies.
  Index pairs;
  float magnitude;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, row](Lanes<1> lanes) {
      const float angle = positions[row] * frequencies[lanes.column];
      float* const matrix = table + 4 * row * pairs + lanes.column;
      matrix[0] = matrix[3 * pairs] = magnitude * cosf(angle);
      matrix[pairs] = magnitude * sinf(angle);
      matrix[2 * pairs] = -matrix[pairs];
    };
  }
};

}  // namespace lockstep::inline kernels
