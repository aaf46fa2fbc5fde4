// Integer helpers that run on the host and on a device.
#pragma once

#include <bit>
#include <cstdint>

#include "lockstep/shape.h"

#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define LOCKSTEP_HOST_DEVICE inline
#endif

namespace lockstep::inline core {

LOCKSTEP_HOST_DEVICE constexpr Index divide_up(Index a, Index b) { return (a + b - 1) / b; }
LOCKSTEP_HOST_DEVICE constexpr Index round_up(Index a, Index b) { return divide_up(a, b) * b; }

// The part-th of `parts` consecutive ranges that cover [0, count), the longer ones first.
struct Part {
  LOCKSTEP_HOST_DEVICE constexpr Part(Index count, Index part, Index parts)
      : first(part * (count / parts) + (part < count % parts ? part : count % parts)),
        end(first + count / parts + (part < count % parts ? 1 : 0)) {}

  Index first;
  Index end;
};

// Divides any index by a fixed positive number with one multiplication (Granlund and Montgomery).
// A GPU has no integer divider, and a CPU's is slow.
class Divisor {
  using Wide = __uint128_t;

 public:
  Divisor() : Divisor(1) {}
  explicit Divisor(Index value)
      : value_(value > 0 ? value : 1),
        shift_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value_ - 1)))),
        multiplier_(((Wide{1} << (63 + shift_)) + value_ - 1) / value_) {}

  LOCKSTEP_HOST_DEVICE Index value() const { return value_; }

  LOCKSTEP_HOST_DEVICE Index divide(Index index) const {
    const std::uint64_t doubled = static_cast<std::uint64_t>(index) << 1;
    const auto high = static_cast<std::uint64_t>((Wide{doubled} * multiplier_) >> 64);
    return static_cast<Index>(high >> shift_);
  }

  // Returns the remainder, and leaves the quotient in `index`.
  LOCKSTEP_HOST_DEVICE Index split(Index& index) const {
    const Index whole = index;
    index = divide(whole);
    return whole - index * value_;
  }

 private:
  Index value_;
  int shift_;
  std::uint64_t multiplier_;
};

}  // namespace lockstep::inline core
