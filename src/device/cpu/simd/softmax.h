// The steps of a softmax, on rows of whole vectors.
#pragma once

#include "device/cpu/simd/vectors.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {

inline float sum_of(Vector terms) {
  float total = 0;
  for (int lane = 0; lane < kWidth; ++lane) total += terms[lane];
  return total;
}

// Replaces scores by exp(scale * score - offset), and returns the sum of those.
[[gnu::noinline, gnu::flatten]] inline float exponentiate(float* row, Index count, float scale,
                                                          float offset) {
  Vector sums = {};
  for (Index i = 0; i < count; i += kWidth) {
    const Vector powers = vector_exponential(load(row + i) * scale - offset);
    store(row + i, powers);
    sums += powers;
  }
  return sum_of(sums);
}

inline float largest_of(const float* row, Index count) {
  Vector maxima = load(row);
  for (Index i = kWidth; i < count; i += kWidth) {
    const Vector next = load(row + i);
    maxima = next > maxima ? next : maxima;
  }
  float largest = maxima[0];
  for (int lane = 1; lane < kWidth; ++lane)
    largest = maxima[lane] > largest ? maxima[lane] : largest;
  return largest;
}

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
