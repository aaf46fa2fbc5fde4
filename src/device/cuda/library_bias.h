// A bias in the type of a product's result, which is how cuBLASLt and cuDNN's precompiled engines
// take it.
#pragma once

#include "device/device.h"
#include "kernels/kernel.h"

namespace lockstep::cuda {

// Training changes the bias, so a 16-bit copy is made for each call, at the workspace's start.
class LibraryBias {
 public:
  // `bias` may be null.
  LibraryBias(Device& device, const float* bias, Index count, Precision precision)
      : device_(device), bias_(bias), count_(count), type_(storage_of(precision)) {}

  Index workspace_bytes() const {
    const bool is_copied = bias_ != nullptr && type_ != DataType::Float32;
    return is_copied ? round_up(count_ * size_of(type_), kAlignment) : 0;
  }

  void* rest_of(void* workspace) const { return static_cast<char*>(workspace) + workspace_bytes(); }

  // Returns where the stream's next work finds the bias.
  void* enqueue(Stream& stream, void* workspace) const {
    if (workspace_bytes() == 0) return const_cast<float*>(bias_);
    Elementwise copy{.function = Function::Copy, .operands = {bias_}, .result = {workspace, type_}};
    copy.rows.column_strides.fill(1);
    device_.plan(KernelCall{copy, {1, count_}})->enqueue(stream, nullptr);
    return workspace;
  }

 private:
  Device& device_;
  const float* bias_;
  Index count_;
  DataType type_;
};

}  // namespace lockstep::cuda
