// How an array lies in memory: the type of its elements and the order of its axes.
#pragma once

#include <span>
#include <vector>

#include "lockstep/tensor.h"

namespace lockstep::inline core {

// Kernels compute on Float32 and the two half types. Integers are converted as they enter a net.
enum class DataType { Float32, Float64, Byte, BFloat16, Float16, Int32 };

constexpr Index size_of(DataType type) {
  switch (type) {
    case DataType::Byte: return 1;
    case DataType::BFloat16:
    case DataType::Float16: return 2;
    case DataType::Int32:
    case DataType::Float32: return 4;
    case DataType::Float64: return 8;
  }
  return 0;
}

constexpr bool is_half(DataType type) {
  return type == DataType::BFloat16 || type == DataType::Float16;
}

// Inside a net, indices are floats, which count exactly up to here.
inline constexpr Index kExactInFloat = Index{1} << 24;

enum class Layout {
  Plain,         // Caffe's order.
  ChannelsLast,  // The same, but with axis 1 innermost.
};

// The axes of an array in memory order, outermost first.
std::vector<int> memory_order(int rank, Layout layout);

// The distance in elements between neighbours along each axis.
std::vector<Index> strides(const Shape& shape, Layout layout);

// Whether both layouts put every element of this shape in the same place.
bool layouts_coincide(const Shape& shape);

std::vector<float> to_layout(const Tensor& tensor, Layout layout);
Tensor from_layout(std::span<const float> values, const Shape& shape, Layout layout);

}  // namespace lockstep::inline core
