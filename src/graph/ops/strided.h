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
template <class Loop>
std::vector<Loop> coalesce(const std::vector<Loop>& loops) {
  std::vector<Loop> result;
  for (const Loop& loop : loops) {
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

// A row as short as an image's three channels would cost more to set up than to compute.
template <class Loop>
void avoid_short_rows(std::vector<Loop>& loops) {
  if (loops.size() > 1 && loops[0].extent < 4 && loops[1].extent >= 64)
    std::swap(loops[0], loops[1]);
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

// Where an array has its element for each index of the shape that is being computed.
struct Indexing {
  // The whole array, broadcast to a shape with `rank` axes.
  Indexing(const ValueInfo& array, int rank);
  explicit Indexing(const ValueInfo& array) : Indexing(array, array.shape.rank()) {}

  Indexing from(int axis, Index first) const;

  Index offset = 0;
  std::vector<Index> strides;
};

struct View {
  View(const DeviceTensor& array, Indexing indexing)
      : start(array.numbers() + indexing.offset), strides(std::move(indexing.strides)) {}
  View(const DeviceTensor& array, int rank) : View(array, Indexing(array.info, rank)) {}
  explicit View(const DeviceTensor& array) : View(array, Indexing(array.info)) {}

  TypedPointer start;
  std::vector<Index> strides;
};

// A single op on fewer elements takes a precompiled kernel, since a fusion would gain nothing.
inline constexpr Index kLeastElementsForOwnKernel = 1 << 14;

void launch_elementwise(Lowering& node, Function function, const Shape& shape,
                        const std::vector<View>& operands, const View& result);

}  // namespace lockstep::inline graph
