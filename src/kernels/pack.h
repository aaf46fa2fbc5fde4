// N adjacent floats handled as one: a SIMD register on the CPU, a 16-byte access on the GPU.
#pragma once

#include <cmath>
#include <type_traits>

#include "core/portable.h"

namespace lockstep {

#if defined(__CUDACC__) || defined(LOCKSTEP_EMULATED_GPU)

template <int N>
struct alignas(N * sizeof(float)) PackStorage {
  LOCKSTEP_HOST_DEVICE float& operator[](int lane) { return lanes[lane]; }
  LOCKSTEP_HOST_DEVICE float operator[](int lane) const { return lanes[lane]; }

  // A wide access must be aligned, which rows of an odd length are not.
  LOCKSTEP_HOST_DEVICE static bool aligned(const float* address) {
    return N == 1 || reinterpret_cast<std::uintptr_t>(address) % sizeof(PackStorage) == 0;
  }

  LOCKSTEP_HOST_DEVICE void load(const float* address) {
    if (aligned(address)) {
      *this = *reinterpret_cast<const PackStorage*>(address);
    } else {
      for (int lane = 0; lane < N; ++lane) lanes[lane] = address[lane];
    }
  }

  LOCKSTEP_HOST_DEVICE void store(float* address) const {
    if (aligned(address)) {
      *reinterpret_cast<PackStorage*>(address) = *this;
    } else {
      for (int lane = 0; lane < N; ++lane) address[lane] = lanes[lane];
    }
  }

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
  using Unaligned [[gnu::vector_size(N * sizeof(float)), gnu::aligned(sizeof(float))]] = float;

  float& operator[](int lane) { return reinterpret_cast<float*>(&lanes)[lane]; }
  float operator[](int lane) const { return reinterpret_cast<const float*>(&lanes)[lane]; }

  void load(const float* address) { lanes = *reinterpret_cast<const Unaligned*>(address); }
  void store(float* address) const { *reinterpret_cast<Unaligned*>(address) = lanes; }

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
  // Lets a NaN through, so that it reaches the loss and is reported.
  LOCKSTEP_HOST_DEVICE friend Pack rectified(Pack x) { return if_greater(0, x, 0, x); }
};

// The columns [column, column + N) of a row: what one call of a kernel works on.
template <int N>
struct Lanes {
  using Floats = Pack<N>;
  static constexpr int kCount = N;

  LOCKSTEP_HOST_DEVICE Floats load(const float* row) const {
    Floats result;
    result.load(row + column);
    return result;
  }

  LOCKSTEP_HOST_DEVICE void store(float* row, const Floats& values) const {
    values.store(row + column);
  }

  // The same for a row whose elements are `stride` apart; 0 repeats one element.
  LOCKSTEP_HOST_DEVICE Floats load(const float* row, Index stride) const {
    if (stride == 1) return load(row);
    if (stride == 0) return *row;
    Floats result;
    for (int lane = 0; lane < N; ++lane) result[lane] = row[(column + lane) * stride];
    return result;
  }

  LOCKSTEP_HOST_DEVICE void store(float* row, Index stride, const Floats& values) const {
    if (stride == 1) return store(row, values);
    for (int lane = 0; lane < N; ++lane) row[(column + lane) * stride] = values[lane];
  }

  Index column;  // A multiple of N.
};

template <class LanesType>
using FloatsOf = typename LanesType::Floats;

}  // namespace lockstep
