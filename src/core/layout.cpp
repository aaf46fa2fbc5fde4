#include "core/layout.h"

#include <algorithm>
#include <numeric>

namespace lockstep::inline core {
namespace {

// Transposes each of a run of row-major matrices.
std::vector<float> transposed(std::span<const float> values, Index rows, Index columns) {
  std::vector<float> result(values.size());
  for (Index start = 0; start < std::ssize(values); start += rows * columns) {
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; ++column) {
        result[start + column * rows + row] = values[start + row * columns + column];
      }
    }
  }
  return result;
}

}  // namespace

std::vector<int> memory_order(int rank, Layout layout) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (layout == Layout::ChannelsLast && rank > 2) {
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  }
  return order;
}

std::vector<Index> strides(const Shape& shape, Layout layout) {
  const std::vector<int> order = memory_order(shape.rank(), layout);
  std::vector<Index> result(shape.rank());
  Index stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    result[*axis] = stride;
    stride *= shape[*axis];
  }
  return result;
}

bool layouts_coincide(const Shape& shape) {
  return shape.rank() <= 2 || shape[1] == 1 || shape.count(2) == 1;
}

std::vector<float> to_layout(const Tensor& tensor, Layout layout) {
  if (layout == Layout::Plain || layouts_coincide(tensor.shape)) return tensor.values;
  return transposed(tensor.values, tensor.shape[1], tensor.shape.count(2));
}

Tensor from_layout(std::span<const float> values, const Shape& shape, Layout layout) {
  if (layout == Layout::Plain || layouts_coincide(shape)) {
    return {shape, std::vector(values.begin(), values.end())};
  }
  return {shape, transposed(values, shape.count(2), shape[1])};
}

}  // namespace lockstep::inline core
