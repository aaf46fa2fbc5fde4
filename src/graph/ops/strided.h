// Lowers work on arrays of any layout to the rows and columns of a kernel.
#pragma once

#include <algorithm>
#include <vector>

#include "core/error.h"
#include "graph/lowering.h"

namespace lockstep::inline graph {

// One axis of a loop nest over several arrays.
template <int Arrays>
struct Loop {
  Index extent;
  std::array<Index, Arrays> strides;
};

// Drops the loops of extent 1, and merges adjacent loops that are contiguous in all arrays. The
// innermost loop comes first.
template <int Arrays>
std::vector<Loop<Arrays>> coalesce(const std::vector<Loop<Arrays>>& loops) {
  std::vector<Loop<Arrays>> result;
  for (const Loop<Arrays>& loop : loops) {
    if (loop.extent == 1) continue;
    const auto continues = [&](Index inner, Index outer) {
      return outer == inner * result.back().extent;
    };
    if (!result.empty() && std::ranges::equal(result.back().strides, loop.strides, continues)) {
      result.back().extent *= loop.extent;
    } else {
      result.push_back(loop);
    }
  }
  return result;
}

// Appends the loops as the next outer digits of a row number, and returns the number of rows that
// they span.
template <int Arrays>
Index add_row_axes(StridedRows<Arrays>& rows, std::span<const Loop<Arrays>> loops) {
  Index count = 1;
  for (const Loop<Arrays>& loop : loops) {
    if (rows.axes == rows.kMaxAxes) {
      fail("the blobs are tangled in more than {} separate axes. Merge some with a Reshape.",
           rows.kMaxAxes + 1);
    }
    rows.extents[rows.axes] = Divisor(loop.extent);
    rows.strides[rows.axes++] = loop.strides;
    count *= loop.extent;
  }
  return count;
}

// Elements of an array, with a stride for each axis of the shape that is being computed.
struct View {
  // Views a whole array, broadcast to a shape with `rank` axes.
  View(const DeviceTensor& array, int rank);
  explicit View(const DeviceTensor& array) : View(array, array.shape().rank()) {}

  View from(int axis, Index first) const;

  TypedPointer start;
  std::vector<Index> strides;
};

void launch_elementwise(Lowering& node, Function function, const Shape& shape,
                        const std::vector<View>& operands, const View& result);

// The operands are the first function's, followed by the second function's remaining operands.
void launch_elementwise_pair(Lowering& node, ElementwisePair kernel, const Shape& shape,
                             const std::vector<View>& operands, const View& result);

}  // namespace lockstep::inline graph
