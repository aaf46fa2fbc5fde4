// The extents of an array, outermost axis first.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

namespace lockstep {

using Index = std::int64_t;

class Shape {
 public:
  static constexpr int kMaxRank = 32;
  static constexpr Index kMaxCount = Index{1} << 38;  // A terabyte of floats.

  Shape() = default;  // A scalar.
  Shape(std::initializer_list<Index> extents) : Shape(std::vector<Index>(extents)) {}
  // Throws Error for a negative extent, or for a shape beyond kMaxRank or kMaxCount.
  explicit Shape(std::vector<Index> extents);

  int rank() const { return static_cast<int>(extents_.size()); }
  const std::vector<Index>& extents() const { return extents_; }

  // Turns an axis that may be negative, counting from the end, into its index. Throws Error if the
  // shape has no such axis.
  int axis(int axis) const;
  Index operator[](int axis) const { return extents_[this->axis(axis)]; }

  // The number of elements in the axes [first, end).
  Index count(int first, int end) const;
  Index count(int first = 0) const { return count(first, rank()); }

  Shape slice(int first, int end) const;
  Shape with(int axis, Index extent) const;
  Shape joined(const Shape& inner) const;

  bool operator==(const Shape&) const = default;
  auto operator<=>(const Shape&) const = default;

 private:
  std::vector<Index> extents_;
};

// Returns text such as "64x3x28x28", or "scalar".
std::string to_string(const Shape& shape);

}  // namespace lockstep
