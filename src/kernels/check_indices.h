// Turns labels into indices that are safe to use, and records any that are out of range.
#pragma once

#include <cmath>

#include "kernels/skeleton.h"

namespace lockstep {

struct CheckIndices : ScalarMapKernel {
  const float* labels;
  float* indices;  // -1 for a label that is ignored or out of range.
  float* raised;   // Set to 1 by a fault.
  float* fault;    // Set to its site and label. Of several, any one will do.
  float site;
  float limit;
  float ignored;  // NaN if none is.

  LOCKSTEP_HOST_DEVICE auto operator()(Index /*row*/) const {
    return [this](Lanes<1> lane) {
      const float label = labels[lane.column];
      const float index = truncf(label);
      const bool in_range = index >= 0 && index < limit;
      indices[lane.column] = in_range && index != ignored ? index : -1;
      if (in_range || index == ignored) return;
      *raised = 1;
      fault[0] = site;
      fault[1] = label;
    };
  }
};

}  // namespace lockstep
