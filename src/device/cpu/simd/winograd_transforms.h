// The transforms of Winograd's convolution. A patch of 6x6 inputs gives a tile of 4x4 outputs for a
// window of 3x3, or of 2x2 for one of 5x5, with 36 multiplications: one at each pair of the points
// 0, +-kNear, +-kFar and infinity. Along one axis,
//
//   tile = output(weigh(filter(window)) * input(patch))
//   window's gradient = output(weigh(filter(tile's gradient) * input(patch)))
//
// where input, filter and output are the three transforms below.
#pragma once

#include "device/cpu/simd/vectors.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {

inline constexpr int kSide = 6;
inline constexpr int kPoints = kSide * kSide;

// These interpolation points round several times less than the usual 1 and 2, and their powers are
// exact.
inline constexpr float kNear = 0.6875F;
inline constexpr float kFar = 1.5F;

constexpr float power(float base, int exponent) {
  return exponent == 0 ? 1 : base * power(base, exponent - 1);
}

// The inverse of the product of a point's distances from the others.
constexpr double point_weight(int point) {
  constexpr double kNear2 = kNear * kNear, kFar2 = kFar * kFar;
  if (point == 0) return 1 / (kNear2 * kFar2);
  if (point <= 2) return 1 / (2 * kNear2 * (kNear2 - kFar2));
  return point <= 4 ? 1 / (2 * kFar2 * (kFar2 - kNear2)) : 1;
}

[[gnu::always_inline]] inline Vector weigh(int i, int j, Vector value) {
  return static_cast<float>(point_weight(i) * point_weight(j)) * value;
}

// Multiplies by the coefficients of the polynomials that vanish at all points but one.
struct InputTransform {
  static constexpr int kFrom = kSide, kTo = kSide;

  [[gnu::always_inline]] static void apply(const Vector* in, Vector* out) {
    constexpr float kNear2 = kNear * kNear, kFar2 = kFar * kFar;
    out[0] = in[4] - (kNear2 + kFar2) * in[2] + kNear2 * kFar2 * in[0];
    out[5] = in[5] - (kNear2 + kFar2) * in[3] + kNear2 * kFar2 * in[1];
    out[1] = (in[4] - kFar2 * in[2]) + kNear * (in[3] - kFar2 * in[1]);
    out[2] = (in[4] - kFar2 * in[2]) - kNear * (in[3] - kFar2 * in[1]);
    out[3] = (in[4] - kNear2 * in[2]) + kFar * (in[3] - kNear2 * in[1]);
    out[4] = (in[4] - kNear2 * in[2]) - kFar * (in[3] - kNear2 * in[1]);
  }
};

// The values at the points of a polynomial with N coefficients.
template <int N>
struct FilterTransform {
  static constexpr int kFrom = N, kTo = kSide;

  [[gnu::always_inline]] static void apply(const Vector* in, Vector* out) {
    out[0] = in[0];
    out[5] = in[N - 1];
    LOCKSTEP_UNROLLED for (int pair = 1; pair <= 3; pair += 2) {
      const float point = pair == 1 ? kNear : kFar;
      Vector halves[2] = {in[0], in[1]};
      LOCKSTEP_UNROLLED for (int i = 2; i < N; ++i) halves[i % 2] += power(point, i & ~1) * in[i];
      out[pair] = halves[0] + point * halves[1];
      out[pair + 1] = halves[0] - point * halves[1];
    }
  }
};

// The transpose of FilterTransform.
template <int N>
struct OutputTransform {
  static constexpr int kFrom = kSide, kTo = N;

  [[gnu::always_inline]] static void apply(const Vector* in, Vector* out) {
    const Vector near[2] = {in[1] + in[2], in[1] - in[2]};
    const Vector far[2] = {in[3] + in[4], in[3] - in[4]};
    LOCKSTEP_UNROLLED for (int i = 0; i < N; ++i) {
      out[i] = power(kNear, i) * near[i % 2] + power(kFar, i) * far[i % 2];
    }
    out[0] += in[0];
    out[N - 1] += in[5];
  }
};

// Applies a rule along both axes of a square.
template <class Rule, class Read, class Write>
[[gnu::always_inline]] inline void transform(const Read& read, const Write& write) {
  Vector half[Rule::kFrom][Rule::kTo];
  Vector in[Rule::kFrom];
  Vector out[Rule::kTo];
  LOCKSTEP_UNROLLED for (int j = 0; j < Rule::kFrom; ++j) {
    LOCKSTEP_UNROLLED for (int i = 0; i < Rule::kFrom; ++i) in[i] = read(i, j);
    Rule::apply(in, half[j]);
  }
  LOCKSTEP_UNROLLED for (int i = 0; i < Rule::kTo; ++i) {
    LOCKSTEP_UNROLLED for (int j = 0; j < Rule::kFrom; ++j) in[j] = half[j][i];
    Rule::apply(in, out);
    LOCKSTEP_UNROLLED for (int j = 0; j < Rule::kTo; ++j) write(i, j, out[j]);
  }
}

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
