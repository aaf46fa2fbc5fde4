// How a reduction combines its terms.
#pragma once

#include "kernels/pack.h"

namespace lockstep::inline kernels {

struct Sum {
  static constexpr float kIdentity = 0;
  template <class T>
  LOCKSTEP_HOST_DEVICE static T combine(const T& a, const T& b) {
    return a + b;
  }
};

struct Largest {
  static constexpr float kIdentity = -INFINITY;
  LOCKSTEP_HOST_DEVICE static float combine(float a, float b) { return b > a ? b : a; }
  LOCKSTEP_HOST_DEVICE static double combine(double a, double b) { return b > a ? b : a; }
  template <int N>
  LOCKSTEP_HOST_DEVICE static Pack<N> combine(const Pack<N>& a, const Pack<N>& b) {
    return if_greater(b, a, b, a);
  }
};

// A reduction combines at most this many terms in a float before it goes on in a double.
inline constexpr Index kFloatRun = 32;

}  // namespace lockstep::inline kernels
