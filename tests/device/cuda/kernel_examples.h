// A call of every kernel in kernels/kernel.h, on arrays of just the size that it may touch.
#pragma once

#include <deque>
#include <functional>
#include <new>
#include <vector>

#include "kernels/kernel.h"

namespace lockstep::cuda {

// Two of these that are asked for the same arrays fill them with the same numbers.
struct ExampleArrays {
  // Aligned as a device's arrays are, so that the widest accesses are made.
  template <class T>
  struct Aligned {
    using value_type = T;
    static constexpr std::align_val_t kBytes{256};
    T* allocate(std::size_t count) {
      return static_cast<T*>(operator new(count * sizeof(T), kBytes));
    }
    void deallocate(T* array, std::size_t /*count*/) { operator delete(array, kBytes); }
    bool operator==(const Aligned&) const = default;
  };

  template <class T>
  using Arrays = std::deque<std::vector<T, Aligned<T>>>;

  // Multiples of 1/8 in [1/8, 2], so that sums of them are exact.
  template <class T>
  static T* add(Arrays<T>& arrays, Index count, const auto& convert) {
    auto& array = arrays.emplace_back(count);
    auto state = static_cast<std::uint32_t>(arrays.size());
    for (T& number : array) {
      state = state * 1664525 + 1013904223;
      number = static_cast<T>(convert(static_cast<float>(1 + (state >> 28)) / 8));
    }
    return array.data();
  }

  float* floats(Index count) { return add(float_arrays, count, std::identity()); }
  double* doubles(Index count) { return add(double_arrays, count, std::identity()); }
  std::uint8_t* bytes(Index count) { return add(byte_arrays, count, std::identity()); }
  Numbers numbers(Index count, DataType type) {
    if (type == DataType::Float32) return floats(count);
    return {
        add(narrow_arrays, count, type == DataType::BFloat16 ? BFloat16::narrow : Float16::narrow),
        type};
  }

  Arrays<float> float_arrays;
  Arrays<double> double_arrays;
  Arrays<std::uint8_t> byte_arrays;
  Arrays<std::uint16_t> narrow_arrays;
};

std::vector<KernelCall> kernel_examples(ExampleArrays& arrays, Index channels);

}  // namespace lockstep::cuda
