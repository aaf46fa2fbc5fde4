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

// BFloat16 and Float16 both round to the nearest, with ties to even. Their formulas take a float
// and a 32-bit word, or SIMD vectors of those, since a compiler would work a lane at a time.
struct BFloat16 {
  template <class Floats, class Words>
  LOCKSTEP_HOST_DEVICE static Floats from_words(Words bits) {
    return same_bits<Floats>(bits << 16);
  }

  template <class Words, class Floats>
  LOCKSTEP_HOST_DEVICE static Words to_words(Floats values) {
    const auto bits = same_bits<Words>(values);
    const auto is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    return is_nan ? Words{} + 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }

  LOCKSTEP_HOST_DEVICE static float widen(std::uint16_t bits) {
    return from_words<float, std::uint32_t>(bits);
  }

  LOCKSTEP_HOST_DEVICE static std::uint16_t narrow(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    std::uint16_t bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    return to_words<std::uint32_t>(value);
#endif
  }
};

struct Float16 {
  template <class Floats, class Words>
  LOCKSTEP_HOST_DEVICE static Floats from_words(Words bits) {
    const Words size = (bits & 0x7FFF) << 13;
    const auto finite = same_bits<Words>(same_bits<Floats>(size) * 0x1p112F);
    return same_bits<Floats>((bits & 0x8000) << 16 |
                             (size >= 0x0F800000 ? size | 0x7F800000 : finite));
  }

  template <class Words, class Floats>
  LOCKSTEP_HOST_DEVICE static Words to_words(Floats values) {
    const auto bits = same_bits<Words>(values);
    const Words size = bits & 0x7FFFFFFF;
    // Adding 0.5 rounds to a multiple of 2^-24, which is the spacing of subnormal FP16 numbers.
    const Words small = same_bits<Words>(same_bits<Floats>(size) + 0.5F) - 0x3F000000;
    const Words normal = (size - (112U << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    const Words large = size > 0x7F800000 ? Words{} + 0x7E00 : Words{} + 0x7C00;
    return (bits >> 16 & 0x8000) | (size >= 0x47800000  ? large
                                    : size < 0x38800000 ? small
                                                        : normal);
  }

  LOCKSTEP_HOST_DEVICE static float widen(std::uint16_t bits) {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    return from_words<float, std::uint32_t>(bits);
#endif
  }

  LOCKSTEP_HOST_DEVICE static std::uint16_t narrow(float value) {
#ifdef __CUDA_ARCH__
    std::uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    return to_words<std::uint32_t>(value);
#endif
  }
};

}  // namespace lockstep::inline kernels
