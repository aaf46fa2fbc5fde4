// The two kinds of 16-bit floats.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/portable.h"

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
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    std::uint16_t bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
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
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const std::uint32_t size = (bits & 0x7FFFU) << 13;
    const auto finite = same_bits<std::uint32_t>(same_bits<float>(size) * 0x1p112F);
    return same_bits<float>((bits & 0x8000U) << 16 |
                            (size >= 0x0F800000 ? size | 0x7F800000 : finite));
#endif
  }

  LOCKSTEP_HOST_DEVICE static std::uint16_t narrow(float value) {
#ifdef __CUDA_ARCH__
    std::uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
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

}  // namespace lockstep::inline kernels
