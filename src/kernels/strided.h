// Addressing of arrays with any strides, seen as rows and columns.
#pragma once

#include <array>

#include "core/portable.h"

namespace lockstep::inline kernels {

// Where the rows of several arrays start. A row number is a mixed-radix number with one digit for
// each axis but the innermost.
template <int Arrays>
struct StridedRows {
  static constexpr int kMaxAxes = 7;
  using Offsets = std::array<Index, Arrays>;

  LOCKSTEP_HOST_DEVICE Offsets offsets(Index row) const {
    Offsets result{};
    for (int axis = 0; axis < axes; ++axis) {
      const Index digit = axis + 1 < axes ? extents[axis].split(row) : row;
      for (int array = 0; array < Arrays; ++array) result[array] += digit * strides[axis][array];
    }
    return result;
  }

  int axes = 0;
  std::array<Divisor, kMaxAxes> extents;  // Innermost first.
  std::array<Offsets, kMaxAxes> strides{};
  Offsets column_strides{};
};

}  // namespace lockstep::inline kernels
