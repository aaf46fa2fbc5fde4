#include "core/shape.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/error.h"

namespace lockstep {

Shape::Shape(std::vector<Index> extents) : extents_(std::move(extents)) {
  if (rank() > kMaxRank) fail("a blob has {} axes, but the limit is {}.", rank(), kMaxRank);
  Index count = 1;
  for (const Index extent : extents_) {
    if (extent < 0) fail("the shape {} has a negative size.", *this);
    // Counting an empty axis as 1 keeps the product of any other axes in range too.
    if (__builtin_mul_overflow(count, std::max<Index>(extent, 1), &count) || count > kMaxCount) {
      fail("a blob of {} is past the limit of {} elements. Check its sizes.", *this, kMaxCount);
    }
  }
}

int Shape::axis(int axis) const {
  if (axis < -rank() || axis >= rank()) fail("a blob of {} has no axis {}.", *this, axis);
  return axis < 0 ? axis + rank() : axis;
}

Index Shape::count(int first, int end) const {
  Index count = 1;
  for (int axis = first; axis < end; ++axis) count *= (*this)[axis];
  return count;
}

Shape Shape::slice(int first, int end) const {
  std::vector<Index> extents;
  for (int axis = first; axis < end; ++axis) extents.push_back((*this)[axis]);
  return Shape(std::move(extents));
}

Shape Shape::with(int axis, Index extent) const {
  std::vector<Index> extents = extents_;
  extents[this->axis(axis)] = extent;
  return Shape(std::move(extents));
}

Shape Shape::joined(const Shape& inner) const {
  std::vector<Index> extents = extents_;
  extents.insert(extents.end(), inner.extents_.begin(), inner.extents_.end());
  return Shape(std::move(extents));
}

std::string to_string(const Shape& shape) {
  return shape.rank() == 0 ? "scalar" : fmt::format("{}", fmt::join(shape.extents(), "x"));
}

Shape core::squeezed(const Shape& shape) {
  std::vector<Index> extents = shape.extents();
  std::erase(extents, 1);
  return Shape(std::move(extents));
}

}  // namespace lockstep
