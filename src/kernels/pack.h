// N adjacent floats handled as one: a SIMD register on the CPU, a 16-byte access on the GPU.
#pragma once

#include <cmath>
#include <type_traits>

#include "kernels/typed_pointer.h"

namespace lockstep::inline kernels {

#ifdef __CUDACC__

// Unrolled, a loop over lanes keeps them in a GPU's registers.
#define LOCKSTEP_ROLLED

// N adjacent elements, moved in one access. The access must be aligned, which rows of an odd length
// are not.
template <class Element, int N>
struct alignas(N * sizeof(Element)) Elements {
  LOCKSTEP_HOST_DEVICE static bool aligned(const Element* address) {
    return N == 1 || reinterpret_cast<std::uintptr_t>(address) % sizeof(Elements) == 0;
  }

  LOCKSTEP_HOST_DEVICE static Elements at(const Element* address) {
    if (aligned(address)) return *reinterpret_cast<const Elements*>(address);
    Elements result;
    for (int lane = 0; lane < N; ++lane) result.lanes[lane] = address[lane];
    return result;
  }

  LOCKSTEP_HOST_DEVICE void put(Element* address) const {
    if (aligned(address)) {
      *reinterpret_cast<Elements*>(address) = *this;
    } else {
      for (int lane = 0; lane < N; ++lane) address[lane] = lanes[lane];
    }
  }

  Element lanes[N];
};

template <int N>
struct PackStorage {
  LOCKSTEP_HOST_DEVICE float& operator[](int lane) { return floats.lanes[lane]; }
  LOCKSTEP_HOST_DEVICE float operator[](int lane) const { return floats.lanes[lane]; }

  LOCKSTEP_HOST_DEVICE void load(const float* address) { floats = Elements<float, N>::at(address); }
  LOCKSTEP_HOST_DEVICE void store(float* address) const { floats.put(address); }

  LOCKSTEP_HOST_DEVICE void load(const std::uint8_t* address) {
    const auto bytes = Elements<std::uint8_t, N>::at(address);
    for (int lane = 0; lane < N; ++lane) floats.lanes[lane] = bytes.lanes[lane];
  }

  LOCKSTEP_HOST_DEVICE void store(std::uint8_t* address) const {
    Elements<std::uint8_t, N> bytes;
    for (int lane = 0; lane < N; ++lane)
      bytes.lanes[lane] = static_cast<std::uint8_t>(floats.lanes[lane]);
    bytes.put(address);
  }

  template <class Function, class... Operands>
  LOCKSTEP_HOST_DEVICE void assign(Function function, const Operands&... operands) {
    for (int lane = 0; lane < N; ++lane) floats.lanes[lane] = function(operands[lane]...);
  }

  LOCKSTEP_HOST_DEVICE void exponentiate() {
    for (int lane = 0; lane < N; ++lane) floats.lanes[lane] = expf(floats.lanes[lane]);
  }

  Elements<float, N> floats;
};

#else

// Unrolled, the rare loops over lanes would take most of a kernel's code.
#define LOCKSTEP_ROLLED _Pragma("GCC unroll 1")

template <class Element, int N>
struct Elements {
  static Elements at(const Element* address) {
    Elements result;
    std::memcpy(result.lanes, address, sizeof result);
    return result;
  }

  void put(Element* address) const { std::memcpy(address, lanes, sizeof lanes); }

  Element lanes[N];
};

// e^x = 2^n * e^r, with a whole n and a small r. It is within two ulps, and 0 below 3e-38.
template <class Vector>
Vector vector_exponential(Vector exponents) {
  // Adding this leaves the rounded integer in the sum's low bits.
  constexpr float kRounder = 0x1.8p23F;
  auto vanishes = exponents < -86.5F;
  const Vector x = vanishes ? Vector{} : exponents > 89 ? Vector{} + 89 : exponents;
  const Vector rounded = x * 1.44269504F + kRounder;
  const Vector n = rounded - kRounder;
  const Vector r = x - n * 0.693359375F + n * 2.12194440e-4F;
  // The series is doubled and the power of two is halved, since a float cannot hold 2^128.
  Vector series = r * (2.0F / 5040) + 2.0F / 720;
  for (const float factor : {2.0F / 120, 2.0F / 24, 2.0F / 6, 1.0F, 2.0F, 2.0F})
    series = series * r + factor;
  const auto half_power = ((reinterpret_cast<decltype(vanishes)>(rounded) + 126) & 255) << 23;
  return vanishes ? Vector{} : series * reinterpret_cast<Vector>(half_power);
}

template <int N>
struct PackStorage {
  using Vector [[gnu::vector_size(N * sizeof(float))]] = float;
  using Integers [[gnu::vector_size(N * sizeof(int))]] = int;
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

  template <class From, class To>
  static void convert(const From& from, To& to) {
    to = __builtin_convertvector(from, To);
  }

  template <class Function, class... Operands>
  void assign(Function function, const Operands&... operands) {
    lanes = function(operands.lanes...) - Vector{};  // The subtraction broadcasts a scalar.
  }

  void exponentiate() {
    assign([](auto x) { return vector_exponential(x); }, *this);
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
    x.exponentiate();
    return x;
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

  LOCKSTEP_HOST_DEVICE Floats load(const std::uint8_t* row) const {
    Floats result;
    result.load(row + column);
    return result;
  }

  LOCKSTEP_HOST_DEVICE void store(std::uint8_t* row, const Floats& values) const {
    values.store(row + column);
  }

  LOCKSTEP_HOST_DEVICE Floats load(TypedPointer row) const {
    if (!row.is_half()) [[likely]]
      return load(row.floats());
    if (row.type == DataType::BFloat16)
      return converted(row.halves(), [](std::uint16_t bits) { return BFloat16::widen(bits); });
    return converted(row.halves(), [](std::uint16_t bits) { return Float16::widen(bits); });
  }

  LOCKSTEP_HOST_DEVICE void store(TypedPointer row, const Floats& values) const {
    if (!row.is_half()) [[likely]]
      return store(row.floats(), values);
    if (row.type == DataType::BFloat16)
      return store_converted(row.halves(), values,
                             [](float value) { return BFloat16::narrow(value); });
    store_converted(row.halves(), values, [](float value) { return Float16::narrow(value); });
  }

  // Loads from a row whose elements are `stride` apart. A stride of 0 repeats one element.
  LOCKSTEP_HOST_DEVICE Floats load(TypedPointer row, Index stride) const {
    if (stride == 1) return load(row);
    if (stride == 0) return row[0];
    Floats result;
    LOCKSTEP_ROLLED
    for (int lane = 0; lane < N; ++lane) result[lane] = row[(column + lane) * stride];
    return result;
  }

  LOCKSTEP_HOST_DEVICE void store(TypedPointer row, Index stride, Floats values) const {
    if (stride == 1) return store(row, values);
    LOCKSTEP_ROLLED
    for (int lane = 0; lane < N; ++lane) row.set((column + lane) * stride, values[lane]);
  }

  template <class Element, class Convert>
  LOCKSTEP_HOST_DEVICE Floats converted(const Element* row, Convert convert) const {
    const auto stored = Elements<Element, N>::at(row + column);
    Floats result;
    for (int lane = 0; lane < N; ++lane) result[lane] = convert(stored.lanes[lane]);
    return result;
  }

  template <class Element, class Convert>
  LOCKSTEP_HOST_DEVICE void store_converted(Element* row, Floats values, Convert convert) const {
    Elements<Element, N> stored;
    for (int lane = 0; lane < N; ++lane) stored.lanes[lane] = convert(values[lane]);
    stored.put(row + column);
  }

  Index column;  // A multiple of N.
};

template <class LanesType>
using FloatsOf = typename LanesType::Floats;

}  // namespace lockstep::inline kernels
