// N adjacent floats handled as one: a SIMD register on the CPU, a 16-byte access on the GPU.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/portable.h"
#ifndef __CUDACC__
#include "kernels/vector_math.h"
#endif

namespace lockstep::inline kernels {

#ifdef __CUDACC__

// A GPU's vector is one lane.
LOCKSTEP_HOST_DEVICE float vector_exponential(float x) { return expf(x); }
LOCKSTEP_HOST_DEVICE float vector_logarithm(float x) { return logf(x); }
LOCKSTEP_HOST_DEVICE float vector_tanh(float x) { return tanhf(x); }

template <int N>
struct PackStorage {
  LOCKSTEP_HOST_DEVICE float& operator[](int lane) { return lanes[lane]; }
  LOCKSTEP_HOST_DEVICE float operator[](int lane) const { return lanes[lane]; }

  template <class Function, class... Operands>
  LOCKSTEP_HOST_DEVICE void assign(Function function, const Operands&... operands) {
    for (int lane = 0; lane < N; ++lane) lanes[lane] = function(operands[lane]...);
  }

  float lanes[N];
};

#else

template <int N>
struct PackStorage {
  using Vector [[gnu::vector_size(N * sizeof(float))]] = float;
  using Integers [[gnu::vector_size(N * sizeof(int))]] = int;
  using Words [[gnu::vector_size(N * sizeof(std::uint32_t))]] = std::uint32_t;
  using Shorts [[gnu::vector_size(N * sizeof(std::uint16_t))]] = std::uint16_t;
  using Bytes [[gnu::vector_size(N)]] = std::uint8_t;
  using Unaligned [[gnu::vector_size(N * sizeof(float)), gnu::aligned(sizeof(float))]] = float;

  float& operator[](int lane) { return reinterpret_cast<float*>(&lanes)[lane]; }
  float operator[](int lane) const { return reinterpret_cast<const float*>(&lanes)[lane]; }

  void load(const float* address) { lanes = *reinterpret_cast<const Unaligned*>(address); }
  void store(float* address) const { *reinterpret_cast<Unaligned*>(address) = lanes; }

  // GCC keeps a conversion in vectors only if it changes the width by one step.
  void load(const std::uint8_t* address) {
    Bytes bytes;
    std::memcpy(&bytes, address, N);
    Shorts shorts;
    Integers integers;
    convert(bytes, shorts);
    convert(shorts, integers);
    convert(integers, lanes);
  }

  void store(std::uint8_t* address) const {
    Integers integers;
    Shorts shorts;
    Bytes bytes;
    convert(lanes, integers);
    convert(integers, shorts);
    convert(shorts, bytes);
    std::memcpy(address, &bytes, N);
  }

  // `Half` is BFloat16 or Float16.
  template <class Half>
  void load(const std::uint16_t* address, Half /*format*/) {
    Words bits;
    widen_lanes(address, bits);
    lanes = Half::template from_words<Vector>(bits);
  }

  template <class Half>
  void store(std::uint16_t* address, Half /*format*/) const {
    Shorts shorts;
    convert(Half::template to_words<Words>(lanes), shorts);
    std::memcpy(address, &shorts, sizeof shorts);
  }

  template <class Half>
  void round_to(Half /*format*/) {
    lanes = Half::template from_words<Vector>(Half::template to_words<Words>(lanes));
  }

  // GCC makes one instruction of this loop, but several of convert().
  template <class To>
  static void widen_lanes(const std::uint16_t* address, To& to) {
    for (int lane = 0; lane < N; ++lane) to[lane] = address[lane];
  }

  template <class From, class To>
  static void convert(const From& from, To& to) {
    to = __builtin_convertvector(from, To);
  }

  template <class Function, class... Operands>
  void assign(Function function, const Operands&... operands) {
    lanes = function(operands.lanes...) - Vector{};  // The subtraction broadcasts a scalar.
  }

  Vector lanes;
};

#endif

template <int N>
struct Pack : PackStorage<N> {
  Pack() = default;
  LOCKSTEP_HOST_DEVICE Pack(float value) {
    this->assign([value] { return value; });
  }

  // Applies a function that is written with operators alone, to all lanes at once.
  template <class Function, class... Packs>
  LOCKSTEP_HOST_DEVICE static Pack of(Function function, const Packs&... packs) {
    Pack result;
    result.assign(function, packs...);
    return result;
  }

  // Applies a function of floats, a lane at a time.
  template <class Function, class... Packs>
  LOCKSTEP_HOST_DEVICE static Pack each(Function function, const Packs&... packs) {
    Pack result;
    for (int lane = 0; lane < N; ++lane) result[lane] = function(packs[lane]...);
    return result;
  }

  LOCKSTEP_HOST_DEVICE friend Pack operator+(Pack a, Pack b) {
    return of([](auto x, auto y) { return x + y; }, a, b);
  }
  LOCKSTEP_HOST_DEVICE friend Pack operator-(Pack a, Pack b) {
    return of([](auto x, auto y) { return x - y; }, a, b);
  }
  LOCKSTEP_HOST_DEVICE friend Pack operator*(Pack a, Pack b) {
    return of([](auto x, auto y) { return x * y; }, a, b);
  }
  LOCKSTEP_HOST_DEVICE friend Pack operator/(Pack a, Pack b) {
    return of([](auto x, auto y) { return x / y; }, a, b);
  }
  LOCKSTEP_HOST_DEVICE friend Pack if_greater(Pack a, Pack b, Pack then, Pack otherwise) {
    return of([](auto x, auto y, auto p, auto q) { return x > y ? p : q; }, a, b, then, otherwise);
  }
  LOCKSTEP_HOST_DEVICE friend Pack if_equal(Pack a, Pack b, Pack then, Pack otherwise) {
    return of([](auto x, auto y, auto p, auto q) { return x == y ? p : q; }, a, b, then, otherwise);
  }
  LOCKSTEP_HOST_DEVICE friend Pack root(Pack x) {
    return each([](float lane) { return sqrtf(lane); }, x);
  }
  LOCKSTEP_HOST_DEVICE friend Pack exponential(Pack x) {
    return of([](auto lanes) { return vector_exponential(lanes); }, x);
  }
  LOCKSTEP_HOST_DEVICE friend Pack logarithm(Pack x) {
    return of([](auto lanes) { return vector_logarithm(lanes); }, x);
  }
  LOCKSTEP_HOST_DEVICE friend Pack hyperbolic_tangent(Pack x) {
    return of([](auto lanes) { return vector_tanh(lanes); }, x);
  }
  // larger() and rectified() let a NaN through, so that it reaches the loss and is reported.
  LOCKSTEP_HOST_DEVICE friend Pack larger(Pack a, Pack b) {
    return if_equal(a, a, if_greater(a, b, a, b), a);
  }
  LOCKSTEP_HOST_DEVICE friend Pack rectified(Pack x) { return if_greater(0, x, 0, x); }
  LOCKSTEP_HOST_DEVICE friend Pack rectified(Pack x, Pack ceiling) {
    return if_greater(x, ceiling, ceiling, rectified(x));
  }
};

}  // namespace lockstep::inline kernels
