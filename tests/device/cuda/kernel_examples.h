// A call of every kernel in kernels/kernel.h, on arrays of just the size that it may touch.
#pragma once

#include <deque>
#include <vector>

#include "kernels/kernel.h"

namespace lockstep::cuda {

// Two of these that are asked for the same arrays fill them with the same numbers.
struct ExampleArrays {
  // Multiples of 1/8 in [1/8, 2], so that sums of them are exact.
  template <class T>
  static T* add(std::deque<std::vector<T>>& arrays, Index count) {
    std::vector<T>& array = arrays.emplace_back(count);
    auto state = static_cast<std::uint32_t>(arrays.size());
    for (T& number : array) {
      state = state * 1664525 + 1013904223;
      number = static_cast<T>(1 + (state >> 28)) / 8;
    }
    return array.data();
  }

  float* floats(Index count) { return add(float_arrays, count); }
  double* doubles(Index count) { return add(double_arrays, count); }

  std::deque<std::vector<float>> float_arrays;
  std::deque<std::vector<double>> double_arrays;
};

std::vector<KernelCall> kernel_examples(ExampleArrays& arrays, Index channels);

}  // namespace lockstep::cuda
