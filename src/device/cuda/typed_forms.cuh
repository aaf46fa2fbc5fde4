// How a skeleton runs the typed form of a kernel. See typed_kernels.h.
#pragma once

#include "device/cuda/typed_kernels.h"

namespace lockstep::cuda {

// A form of a kernel is named by one of these: AnyType, float, BFloat16 or Float16.
struct AnyType {};

template <class Form>
inline constexpr bool kIsTyped = !std::is_same_v<Form, AnyType>;

template <class Form>
inline constexpr DataType kTypeOf = std::is_same_v<Form, BFloat16>  ? DataType::BFloat16
                                    : std::is_same_v<Form, Float16> ? DataType::Float16
                                                                    : DataType::Float32;

template <class Kernel, class Form>
inline constexpr int kLanesOf = kIsTyped<Form>        ? typed_lanes<Kernel>(kTypeOf<Form>)
                                : kTakesPacks<Kernel> ? kPackFloats
                                                      : 1;

// For a typed form, a copy of the kernel in which each TypedPointer's type is a constant. So the
// compiler drops every test of it, which __builtin_assume does not achieve reliably.
template <class Form, class Kernel>
__device__ __forceinline__ decltype(auto) in_form(const Kernel& kernel) {
  if constexpr (kIsTyped<Form>) {
    Kernel copy = kernel;
    visit_arrays(copy, []<class Array>([[maybe_unused]] Array& array, Index /*pitch*/) {
      if constexpr (std::is_same_v<Array, TypedPointer>) array.type = kTypeOf<Form>;
    });
    if constexpr (HasStridedRows<Kernel>) copy.rows.axes = 1;
    return copy;
  } else {
    return kernel;
  }
}

// Stands in for Lanes, with `Packs` aligned packs of N columns that lie apart in their row. So each
// of a kernel's loads is several loads in flight, and the accesses of a warp are still adjacent.
template <int N, int Packs>
struct SpreadLanes {
  using Floats = Pack<N * Packs>;

  // A pack that would lie past the row's end repeats the first, and so stores the same numbers.
  __device__ SpreadLanes(Index first, Index spacing, Index columns) {
    for (int pack = 0; pack < Packs; ++pack) {
      const Index column = first + pack * spacing;
      packs[pack] = {column < columns ? column : first, true};
    }
  }

  __device__ Floats load(auto row) const {
    return joined([&](Lanes<N> pack) { return pack.load(row); });
  }

  // Nearly all packs skip the comparisons.
  __device__ Floats one_hot(Index column) const {
    return joined([&](Lanes<N> pack) {
      return column >= pack.column && column < pack.column + N ? pack.one_hot(column) : Pack<N>(0);
    });
  }

  __device__ void store(auto row, const Floats& values) const {
#pragma unroll
    for (int pack = 0; pack < Packs; ++pack) {
      Pack<N> own;
      for (int lane = 0; lane < N; ++lane) own[lane] = values[pack * N + lane];
      packs[pack].store(row, own);
    }
  }

  __device__ Floats joined(auto values_of) const {
    Floats all;
#pragma unroll
    for (int pack = 0; pack < Packs; ++pack) {
      const Pack<N> own = values_of(packs[pack]);
      for (int lane = 0; lane < N; ++lane) all[pack * N + lane] = own[lane];
    }
    return all;
  }

  Lanes<N> packs[Packs];
};

}  // namespace lockstep::cuda
