// The columns of a row that one call of a kernel works on, and how it loads and stores them.
#pragma once

#include "kernels/pack.h"
#include "kernels/typed_pointer.h"

namespace lockstep::inline kernels {

#ifdef __CUDACC__

// Unrolled, a loop over lanes keeps them in a GPU's registers.
#define LOCKSTEP_ROLLED

// N adjacent elements, moved in one access. The access must be aligned, which rows of an odd length
// are not. So the address is tested, unless the caller knows.
template <class Element, int N>
struct alignas(N * sizeof(Element)) Elements {
  LOCKSTEP_HOST_DEVICE static bool aligned(const Element* address) {
    return N == 1 || reinterpret_cast<std::uintptr_t>(address) % sizeof(Elements) == 0;
  }

  LOCKSTEP_HOST_DEVICE static Elements at(const Element* address, bool is_aligned) {
    if (is_aligned || aligned(address)) return *reinterpret_cast<const Elements*>(address);
    Elements result;
    for (int lane = 0; lane < N; ++lane) result.lanes[lane] = address[lane];
    return result;
  }

  LOCKSTEP_HOST_DEVICE void put(Element* address, bool is_aligned) const {
    if (is_aligned || aligned(address)) {
      *reinterpret_cast<Elements*>(address) = *this;
    } else {
      for (int lane = 0; lane < N; ++lane) address[lane] = lanes[lane];
    }
  }

  Element lanes[N];
};

#else

// Unrolled, the rare loops over lanes would take most of a kernel's code.
#define LOCKSTEP_ROLLED _Pragma("GCC unroll 1")

#endif

// The columns [column, column + N) of a row.
template <int N>
struct Lanes {
  using Floats = Pack<N>;
  static constexpr int kCount = N;

  // Loads floats or bytes.
  template <class Element>
  LOCKSTEP_HOST_DEVICE Floats load(const Element* row) const {
#ifdef __CUDACC__
    return converted(row, [](Element element) { return static_cast<float>(element); });
#else
    Floats result;
    result.load(row + column);
    return result;
#endif
  }

  template <class Element>
  LOCKSTEP_HOST_DEVICE void store(Element* row, const Floats& values) const {
#ifdef __CUDACC__
    store_converted(row, values, [](float value) { return static_cast<Element>(value); });
#else
    values.store(row + column);
#endif
  }

  template <class Half>
  LOCKSTEP_HOST_DEVICE Floats load(const std::uint16_t* row, Half /*format*/) const {
#ifdef __CUDACC__
    return converted(row, [](std::uint16_t bits) { return Half::widen(bits); });
#else
    Floats result;
    result.load(row + column, Half());
    return result;
#endif
  }

  template <class Half>
  LOCKSTEP_HOST_DEVICE void store(std::uint16_t* row, const Floats& values, Half /*format*/) const {
#ifdef __CUDACC__
    store_converted(row, values, [](float value) { return Half::narrow(value); });
#else
    values.store(row + column, Half());
#endif
  }

  LOCKSTEP_HOST_DEVICE Floats load(TypedPointer row) const {
    if (!row.is_half()) [[likely]]
      return load(row.floats());
    if (row.type == DataType::BFloat16) return load(row.halves(), BFloat16());
    return load(row.halves(), Float16());
  }

  LOCKSTEP_HOST_DEVICE void store(TypedPointer row, const Floats& values) const {
    if (!row.is_half()) [[likely]]
      return store(row.floats(), values);
    if (row.type == DataType::BFloat16) return store(row.halves(), values, BFloat16());
    store(row.halves(), values, Float16());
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

  // Each lane's column. They must be exact in a float.
  LOCKSTEP_HOST_DEVICE Floats columns() const {
    Floats numbers;
    for (int lane = 0; lane < N; ++lane) numbers[lane] = static_cast<float>(lane);
    return numbers + static_cast<float>(column);
  }

  // 1 in the lane of this column, if there is one, and 0 in the others.
  LOCKSTEP_HOST_DEVICE Floats one_hot(Index hot_column) const {
    Floats numbers;
    for (int lane = 0; lane < N; ++lane) numbers[lane] = static_cast<float>(lane);
    return if_equal(numbers, static_cast<float>(hot_column - column), 1, 0);
  }

#ifdef __CUDACC__
  template <class Element, class Convert>
  LOCKSTEP_HOST_DEVICE Floats converted(const Element* row, Convert convert) const {
    const auto stored = Elements<Element, N>::at(row + column, is_aligned);
    Floats result;
    for (int lane = 0; lane < N; ++lane) result[lane] = convert(stored.lanes[lane]);
    return result;
  }

  template <class Element, class Convert>
  LOCKSTEP_HOST_DEVICE void store_converted(Element* row, Floats values, Convert convert) const {
    Elements<Element, N> stored;
    for (int lane = 0; lane < N; ++lane) stored.lanes[lane] = convert(values[lane]);
    stored.put(row + column, is_aligned);
  }
#endif

  Index column;             // A multiple of N.
  bool is_aligned = false;  // Whether each row is known to start at a multiple of N elements.
};

template <class LanesType>
using FloatsOf = typename LanesType::Floats;

}  // namespace lockstep::inline kernels
