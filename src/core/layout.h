// How an array lies in memory: the type of its elements and the order of its axes.
#pragma once

#include <span>
#include <vector>

#include "lockstep/tensor.h"

namespace lockstep::inline core {

// The two of 16 bits are called narrow.
enum class DataType { Float32, Float64, Byte, BFloat16, Float16 };

constexpr Index size_of(DataType type) {
  switch (type) {
    case DataType::Float32: return 4;
    case DataType::Float64: return 8;
    case DataType::Byte: return 1;
    default: return 2;
  }
}

// Indices travel as floats, which count exactly up to here.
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
