// Turns labels into indices that are safe to use, and records any that are out of range or
// not whole numbers.
#pragma once

#include <cmath>

#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

// Returns the whole number that a label stands for, or NaN if the label is a fraction. The
// tolerance only allows for rounding, as when a mask's 255 is scaled by 0.00392157.
LOCKSTEP_HOST_DEVICE float whole_label(float label) {
  constexpr float kSlack = 0x1p-21F;
  const float whole = truncf(label + (label < 0 ? -kSlack : kSlack));
  return fabsf(label - whole) <= kSlack ? whole : NAN;
}

struct CheckIndices : ScalarMapKernel {
  const float* labels;
  float* indices;  // -1 for a label that is ignored or refused.
  float* raised;   // Set to 1 by a fault.
  float* fault;    // Gets a fault's site and label. If there are several, any one will do.
  float site;
  float limit;
  float ignored;   // The label to ignore, or NaN for none.
  bool truncates;  // Whether a fractional label is truncated instead of refused.

  LOCKSTEP_HOST_DEVICE auto operator()(Index /*row*/) const {
    return [this](Lanes<1> lane) {
      const float label = labels[lane.column];
      const float index = truncates ? truncf(label) : whole_label(label);
      const bool in_range = index >= 0 && index < limit;
      indices[lane.column] = in_range && index != ignored ? index : -1;
      if (in_range || index == ignored) return;
      *raised = 1;
      fault[0] = site;
      fault[1] = label;
    };
  }
};

}  // namespace lockstep::inline kernels
