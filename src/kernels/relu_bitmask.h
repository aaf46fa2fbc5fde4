// The signs of a ReLU's result, as a bit each.
#pragma once

#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

// A mask has a bit for each element. One row of mask bytes covers 8 rows of elements, and the first
// of those rows has the highest bit.
inline constexpr int kMaskBits = 8;

// Marks the positive elements.
struct MakeMask : MapKernel {
  TypedPointer x;
  std::uint8_t* mask;
  Index columns;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = row * columns](auto lanes) {
      FloatsOf<decltype(lanes)> bits = 0;
      for (int bit = 0; bit < kMaskBits; ++bit)
        bits = 2 * bits + if_greater(lanes.load(x + (start * kMaskBits + bit * columns)), 0, 1, 0);
      lanes.store(mask + start, bits);
    };
  }
};

// Keeps the marked elements, and clears the others.
struct ApplyMask : MapKernel {
  const std::uint8_t* mask;
  TypedPointer x;
  TypedPointer result;
  Index columns;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = row * columns](auto lanes) {
      auto bits = lanes.load(mask + start);
      for (int bit = 0; bit < kMaskBits; ++bit) {
        const Index place = start * kMaskBits + bit * columns;
        lanes.store(result + place, if_greater(bits, 127, lanes.load(x + place), 0));
        bits = 2 * if_greater(bits, 127, bits - 128, bits);
      }
    };
  }
};

}  // namespace lockstep::inline kernels
