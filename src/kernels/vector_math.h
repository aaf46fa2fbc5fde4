// Elementary functions of each lane of a CPU's vector. Each is within three ulps, and passes a NaN
// on.
#pragma once

#include <cmath>
#include <limits>

namespace lockstep::inline kernels {

// Hides where a vector came from. GCC would otherwise load it anew for each of its uses, or compare
// and blend with a constant where a minimum would do.
template <class Vector>
[[gnu::always_inline]] inline Vector in_register(Vector lanes) {
#ifdef __x86_64__
  if constexpr (sizeof lanes >= 16) asm("" : "+v"(lanes));
#endif
  return lanes;
}

template <class Vector>
Vector vector_clamp(Vector x, float least, float most) {
  const auto floor = in_register(least - Vector{}), ceiling = in_register(most - Vector{});
  x = floor > x ? floor : x;
  return ceiling < x ? ceiling : x;
}

// ln 2 in two parts, of which the first times any exponent of a float is exact.
inline constexpr float kLn2 = 0.693359375F;
inline constexpr float kRestOfLn2 = -2.12194440e-4F;

// e^x = 2^n * e^r, with a whole n and a small r. It is 0 below 2e-38.
template <class Vector>
Vector vector_exponential(Vector x) {
  using Integers = decltype(x < 0);
  // Adding this rounds to n, and leaves the exponent bits of 2^(n - 1) in the sum's low bits.
  constexpr float kRounder = 0x1.8p23F + 126;
  x = vector_clamp(x, -87.3F, 89);
  const Vector rounded = x * 1.44269504F + kRounder;
  const Vector n = rounded - kRounder;
  const Vector r = x - n * kLn2 - n * kRestOfLn2;
  // A minimax fit of 2 * e^r. The power of two is halved instead, since a float cannot hold 2^128.
  Vector fit = r * 0.00276872883F + 0.0167483268F;
  for (const float factor : {0.0833360051F, 0.333328623F, 0.999999884F, 2.0F, 2.0F})
    fit = fit * r + factor;
  return fit * reinterpret_cast<Vector>(reinterpret_cast<Integers>(rounded) << 23);
}

// x = 2^n * m, with m near 1, and ln m = 2 * atanh((m - 1) / (m + 1)).
template <class Vector>
Vector vector_logarithm(Vector x) {
  using Integers = decltype(x < 0);
  constexpr int kBitsOfRootOfHalf = 0x3f3504f3;
  const Integers is_subnormal = x < std::numeric_limits<float>::min();
  const auto bits = reinterpret_cast<Integers>(is_subnormal ? x * 0x1p23F : x) & 0x7fffffff;
  const Integers power = (bits - kBitsOfRootOfHalf) >> 23;
  const auto m = reinterpret_cast<Vector>(bits - power * (1 << 23));
  const Vector n = __builtin_convertvector(is_subnormal ? power - 23 : power, Vector);
  const Vector s = (m - 1) / (m + 1), square = s * s;
  Vector series = square * (2.0F / 9) + 2.0F / 7;
  for (const float factor : {2.0F / 5, 2.0F / 3}) series = series * square + factor;
  const Vector result = n * kLn2 + (2 * s + (s * square * series + n * kRestOfLn2));
  const Vector of_others = x == 0 ? -INFINITY - Vector{} : NAN - Vector{};
  return x > 0 ? (x < INFINITY ? result : x) : of_others;
}

// Near 0, where e^2x - 1 would cancel, it is a Padé approximant.
template <class Vector>
Vector vector_tanh(Vector x) {
  const Vector power = vector_exponential(2 * vector_clamp(x, -10, 10));
  const Vector square = x * x;
  const auto is_small = square < 0.4F;
  const Vector above = is_small ? x * square * (315 + 14 * square) : 2 - Vector{};
  const Vector below = is_small ? 945 + square * (420 + 15 * square) : power + 1;
  return (is_small ? x : 1 - Vector{}) - above / below;
}

}  // namespace lockstep::inline kernels
