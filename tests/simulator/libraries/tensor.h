// The arrays of NVIDIA's libraries: how they lie in memory, and their values as floats.
#pragma once

#include <vector>

#include "core/layout.h"
#include "simulator/memory.h"

namespace lockstep::simulator {

using Sizes = std::vector<Index>;

Index product_of(const Sizes& sizes);
// Those of a dense array whose last axis is innermost.
Sizes row_major_strides(const Sizes& extents);

// Calls `visit(index, offset)` for each element. The index counts in row-major order.
void for_each_element(const Sizes& extents, const Sizes& strides, auto visit) {
  const auto last = static_cast<int>(extents.size()) - 1;
  Sizes position(extents.size());
  for (Index index = 0, row = 0, count = product_of(extents); index < count;) {
    for (Index i = 0, length = extents[last], step = strides[last]; i < length; ++i)
      visit(index++, row + i * step);
    for (int axis = last - 1; axis >= 0; --axis) {
      row += strides[axis];
      if (++position[axis] < extents[axis]) break;
      row -= extents[axis] * strides[axis];
      position[axis] = 0;
    }
  }
}

// In row-major order.
using Values = std::vector<float>;

// To the nearest numbers of that type.
void round_to(DataType type, Values& values);
void round_to_tf32(Values& values);

struct DeviceArray {
  Index bytes() const { return product_of(extents) * size_of(type); }
  Values load(MemoryAccess& memory) const;
  void store(const Values& values, MemoryAccess& memory) const;
  // Whether the ranges from their first to their last elements have an address in common, unless
  // the arrays are different columns of one matrix.
  bool overlaps(const DeviceArray& other) const;

  Address address;
  DataType type;
  Sizes extents;
  Sizes strides;  // In elements.
};

}  // namespace lockstep::simulator
