// Activations that take more than one function of kernels/elementwise.h.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

// Applies an epilogue as a separate kernel, for a product whose routine cannot fuse it.
struct ApplyEpilogue : MapKernel {
  Epilogue epilogue;
  TypedPointer result;
  Index columns;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = row * columns](auto lanes) {
      auto y = lanes.load(result + start);
      if (epilogue.bias != nullptr) y = y + lanes.load(epilogue.bias);
      if (epilogue.addend.is_given()) y = y + lanes.load(epilogue.addend + start);
      if (epilogue.relu) y = rectified(y, epilogue.ceiling);
      lanes.store(result + start, y);
    };
  }
};

// x times the normal distribution function of x, or the derivative of that product. The domain is
// one row.
struct Gelu : MapKernel {
  TypedPointer x;
  TypedPointer result;
  bool by_tanh;
  bool gives_slope;

  template <class Floats>
  struct Distribution {
    Floats below;
    Floats density;
  };

  // Abramowitz and Stegun's formula 7.1.26, which is within 1e-7.
  template <class Floats>
  LOCKSTEP_HOST_DEVICE static Distribution<Floats> normal(Floats at) {
    const Floats t = 1 / (1 + 0.231641888F * if_greater(at, 0, at, 0 - at));
    const Floats bell = exponential(-0.5F * at * at);
    const Floats inner = 0.7107068705F + t * (-0.7265760135F + t * 0.5307027145F);
    const Floats tail = bell * t * (0.127414796F + t * (-0.142248368F + t * inner));
    return {if_greater(at, 0, 1 - tail, tail), 0.3989422804F * bell};
  }

  template <class Floats>
  LOCKSTEP_HOST_DEVICE static Distribution<Floats> logistic(Floats at) {
    constexpr float kLinear = 1.5957691216F;  // The root of 8 / pi.
    constexpr float kCubic = 0.044715F * kLinear;
    const Floats below = 1 / (1 + exponential(at * (-kLinear - kCubic * at * at)));
    return {below, below * (1 - below) * (kLinear + 3 * kCubic * at * at)};
  }

  LOCKSTEP_HOST_DEVICE auto operator()(Index /*row*/) const {
    return [this](auto lanes) {
      const auto at = lanes.load(x);
      const auto [below, density] = by_tanh ? logistic(at) : normal(at);
      lanes.store(result, gives_slope ? below + at * density : at * below);
    };
  }
};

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
