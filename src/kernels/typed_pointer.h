// Arrays of floats of 32 or 16 bits. Kernels compute in 32, and convert as they load and store.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/layout.h"
#include "core/portable.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace lockstep::inline kernels {

template <class To, class From>
LOCKSTEP_HOST_DEVICE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// BFloat16 and Float16 both round to the nearest, with ties to even. The host's formulas have no
// branches, so that the compiler can vectorise them.
struct BFloat16 {
  LOCKSTEP_HOST_DEVICE static float widen(std::uint16_t bits) {
    return same_bits<float>(std::uint32_t{bits} << 16);
  }

  LOCKSTEP_HOST_DEVICE static std::uint16_t narrow(float value) {
#ifdef __CUDA_ARCH__
    return static_cast<__nv_bfloat16_raw>(__float2bfloat16_rn(value)).x;
#else
    const auto bits = same_bits<std::uint32_t>(value);
    const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    return (is_nan ? 0x7FFFFFFF : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
  }
};

struct Float16 {
  LOCKSTEP_HOST_DEVICE static float widen(std::uint16_t bits) {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    const std::uint32_t size = (bits & 0x7FFFU) << 13;
    const auto finite = same_bits<std::uint32_t>(same_bits<float>(size) * 0x1p112F);
    return same_bits<float>((bits & 0x8000U) << 16 |
                            (size >= 0x0F800000 ? size | 0x7F800000 : finite));
#endif
  }

  LOCKSTEP_HOST_DEVICE static std::uint16_t narrow(float value) {
#ifdef __CUDA_ARCH__
    return __half_as_ushort(__float2half_rn(value));
#else
    const auto bits = same_bits<std::uint32_t>(value);
    const std::uint32_t size = bits & 0x7FFFFFFF;
    // Adding 0.5 rounds to a multiple of 2^-24, which is the spacing of subnormal FP16 numbers.
    const std::uint32_t small =
        same_bits<std::uint32_t>(same_bits<float>(size) + 0.5F) - 0x3F000000;
    const std::uint32_t normal = (size - (112U << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    const std::uint32_t large = size > 0x7F800000 ? 0x7E00 : 0x7C00;
    return (bits >> 16 & 0x8000) | (size >= 0x47800000  ? large
                                    : size < 0x38800000 ? small
                                                        : normal);
#endif
  }
};

// A pointer to an array of FP32, BF16 or FP16 numbers, together with that type.
struct TypedPointer {
  TypedPointer() = default;
  LOCKSTEP_HOST_DEVICE TypedPointer(const float* floats) : address(const_cast<float*>(floats)) {}
  LOCKSTEP_HOST_DEVICE TypedPointer(void* start, DataType of_elements)
      : address(start), type(of_elements) {}

  LOCKSTEP_HOST_DEVICE bool is_given() const { return address != nullptr; }
  LOCKSTEP_HOST_DEVICE bool is_half() const { return core::is_half(type); }
  LOCKSTEP_HOST_DEVICE float* floats() const { return static_cast<float*>(address); }
  LOCKSTEP_HOST_DEVICE std::uint16_t* halves() const {
    return static_cast<std::uint16_t*>(address);
  }

  LOCKSTEP_HOST_DEVICE TypedPointer operator+(Index elements) const {
    return {static_cast<char*>(address) + elements * (is_half() ? 2 : 4), type};
  }

  LOCKSTEP_HOST_DEVICE float operator[](Index i) const {
    if (!is_half()) return floats()[i];
    return type == DataType::BFloat16 ? BFloat16::widen(halves()[i]) : Float16::widen(halves()[i]);
  }

  LOCKSTEP_HOST_DEVICE void set(Index i, float value) const {
    if (is_half()) {
      halves()[i] = type == DataType::BFloat16 ? BFloat16::narrow(value) : Float16::narrow(value);
    } else {
      floats()[i] = value;
    }
  }

  void* address = nullptr;
  DataType type = DataType::Float32;
};

}  // namespace lockstep::inline kernels
