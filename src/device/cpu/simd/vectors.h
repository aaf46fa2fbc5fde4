// The vectors of the instruction set that this folder is being compiled for.
//
// A shared inline function could give its AVX-512 instructions to a processor without them. So each
// width has a namespace of its own, and takes from outside only what is small enough to be inlined.
#pragma once

#include <algorithm>

#include "core/portable.h"
#include "kernels/vector_math.h"

#define LOCKSTEP_JOIN_TOKENS(a, b) a##b
#define LOCKSTEP_JOIN(a, b) LOCKSTEP_JOIN_TOKENS(a, b)
#define LOCKSTEP_SIMD LOCKSTEP_JOIN(simd, LOCKSTEP_SIMD_WIDTH)

namespace lockstep::cpu::LOCKSTEP_SIMD {

inline constexpr int kWidth = LOCKSTEP_SIMD_WIDTH;
inline constexpr Index kLine = 16;  // The floats in a cache line.

using Vector [[gnu::vector_size(kWidth * sizeof(float))]] = float;
using Unaligned [[gnu::vector_size(kWidth * sizeof(float)), gnu::aligned(sizeof(float))]] = float;

inline Vector load(const float* address) { return *reinterpret_cast<const Unaligned*>(address); }
inline void store(float* address, Vector value) { *reinterpret_cast<Unaligned*>(address) = value; }

using LaneNumbers [[gnu::vector_size(sizeof(Vector))]] = int;

inline LaneNumbers lane_numbers() {
  LaneNumbers numbers{};
  for (int lane = 0; lane < kWidth; ++lane) numbers[lane] = lane;
  return numbers;
}

// Gives each lane the value of the lane that it names.
inline Vector permute(Vector value, LaneNumbers from) {
#ifdef __clang__
  Vector result;
  for (int lane = 0; lane < kWidth; ++lane) result[lane] = value[from[lane]];
  return result;
#else
  return __builtin_shuffle(value, from);
#endif
}

// A line that another core has used before would otherwise arrive shared, and its first store would
// wait for that core again. Between the chiplets of an EPYC that takes longer than memory does.
[[gnu::always_inline]] inline void prefetch_for_writing(const float* address) {
  __builtin_prefetch(address, 1);
}

// Covers [0, count) with vectors. The last one overlaps its neighbour instead of passing the end.
template <class Visit>
[[gnu::always_inline]] inline void for_each_vector(Index count, const Visit& visit) {
  for (Index first = 0; first < count; first += kWidth) visit(std::min(first, count - kWidth));
}

inline void copy(const float* from, Index count, float* to) {
  if (count < kWidth || count > 256) {
    __builtin_memcpy(to, from, count * sizeof(float));
  } else {
    for_each_vector(count, [&](Index i) { store(to + i, load(from + i)); });
  }
}

inline void clear(float* floats, Index count) {
  __builtin_memset(floats, 0, count * sizeof(float));
}

// A step of at least `count` floats at which rows do not compete for a few sets of the cache.
inline Index spread(Index count) { return (divide_up(count, kLine) | 1) * kLine; }

// A loop that the compiler writes out, so that arrays indexed by its counter stay in registers.
#define LOCKSTEP_UNROLLED _Pragma("GCC unroll 32")

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
