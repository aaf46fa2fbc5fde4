// Arrays for tests of 16-bit routines, which may be stored in 16 bits or in 32.
#pragma once

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "device/device.h"

namespace lockstep::test {

// Random numbers in [-1, 1). A wide array holds them exactly, so a routine has to round them.
class RoundedArray {
 public:
  RoundedArray(Index count, DataType half, bool is_wide, std::mt19937& random)
      : rounded(count), memory_(count), half_(half), type_(is_wide ? DataType::Float32 : half) {
    for (Index i = 0; i < count; ++i) {
      const float value = static_cast<float>(random()) * 0x1p-31F - 1;
      pointer().set(i, value);
      rounded[i] = nearest(value);
    }
  }

  TypedPointer pointer() const { return {const_cast<float*>(memory_.data()), type_}; }
  void fill_with_nans() { std::memset(memory_.data(), 0xff, memory_.size() * sizeof(float)); }

  // Counts the numbers that are off by more than FP32 sums and, if allowed, one rounding.
  template <class Number>
  Index count_far_from(const std::vector<Number>& expected, bool may_round = true) const {
    double squares = 1;
    for (const double value : expected) squares += value * value;
    const double of_sums = 4e-5 * std::sqrt(squares / static_cast<double>(expected.size()));
    const double rounding = !may_round ? 0 : half_ == DataType::BFloat16 ? 0x1p-8 : 0x1p-11;
    Index far = 0;
    for (Index i = 0; const double value : expected)
      far += std::abs(pointer()[i++] - value) <= of_sums + rounding * std::abs(value) ? 0 : 1;
    return far;
  }

  bool fits_16_bits() const {
    for (Index i = 0; i < std::ssize(rounded); ++i) {
      if (nearest(pointer()[i]) != pointer()[i]) return false;
    }
    return true;
  }

  std::vector<float> rounded;  // The first numbers, as the 16-bit type has them.

 private:
  float nearest(float value) const {
    std::uint16_t bits = 0;
    const TypedPointer narrow(&bits, half_);
    narrow.set(0, value);
    return narrow[0];
  }

  std::vector<float> memory_;
  DataType half_;
  DataType type_;
};

// Runs a routine of the CPU in a workspace that is full of NaNs.
inline Buffer run_in_new_workspace(Routine& routine, Device& cpu) {
  Buffer workspace = cpu.allocate(routine.workspace_bytes(), Memory::Device);
  std::memset(workspace.get(), 0xff, routine.workspace_bytes());
  const auto stream = cpu.make_stream(Priority::Normal);
  routine.enqueue(*stream, workspace.get());
  stream->synchronize();
  return workspace;
}

}  // namespace lockstep::test
