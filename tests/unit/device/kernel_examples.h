// A call of every kernel in kernels/kernel.h, on arrays of just the size that it may touch.
#pragma once

#include <vector>

#include "device/device.h"
#include "kernels/kernel.h"

namespace lockstep::test {

// Two of these that are asked for the same arrays fill them with the same numbers.
class ExampleArrays {
 public:
  struct DeviceTensor {
    DataType type;
    std::vector<double> values;
  };

  explicit ExampleArrays(Device& device) : device_(device) {}

  // Multiples of 1/8 in [1/8, 2], so that sums of them are exact.
  TypedPointer numbers(Index count, DataType type) { return {filled(count, type), type}; }
  float* floats(Index count) { return numbers(count, DataType::Float32).floats(); }
  double* doubles(Index count) { return static_cast<double*>(filled(count, DataType::Float64)); }
  std::uint8_t* bytes(Index count) {
    return static_cast<std::uint8_t*>(filled(count, DataType::Byte));
  }
  std::int32_t* integers(Index count) {
    return static_cast<std::int32_t*>(filled(count, DataType::Int32));
  }

  // For values that kernels only read.
  template <class T>
  T* constant(const std::vector<T>& values) {
    return static_cast<T*>(upload(values.data(), std::ssize(values) * Index{sizeof(T)}));
  }

  void run(const KernelCall& call);
  // What those of `numbers` hold now.
  std::vector<DeviceTensor> read() const;

 private:
  struct Placed {
    const void* address;
    Index count;
    DataType type;
  };

  void* filled(Index count, DataType type);
  void* upload(const void* values, Index bytes);

  Device& device_;
  std::unique_ptr<Stream> stream_ = device_.make_stream(Priority::Normal);
  std::vector<Buffer> buffers_;
  std::vector<Placed> arrays_;
};

std::vector<KernelCall> kernel_examples(ExampleArrays& arrays, Index channels);

}  // namespace lockstep::test
