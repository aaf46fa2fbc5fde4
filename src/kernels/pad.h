// Copies matrices into larger ones, which it fills up with zeros, or back into smaller ones.
#pragma once

#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

// Loads from a row that ends at the column `end`. The lanes past that hold `fill`.
template <class LanesType>
LOCKSTEP_HOST_DEVICE FloatsOf<LanesType> load_before(Index end, TypedPointer row, LanesType lanes,
                                                     float fill) {
  if (lanes.column + lanes.kCount <= end) return lanes.load(row);
  FloatsOf<LanesType> values = fill;
  LOCKSTEP_ROLLED
  for (int lane = 0; lane < lanes.kCount; ++lane) {
    if (lanes.column + lane < end) values[lane] = row[lanes.column + lane];
  }
  return values;
}

// Row-major matrices, one after another.
struct Matrices {
  TypedPointer start;
  Index rows;
  Index columns;
};

// A row is one of the destination's.
struct PadOrCrop : MapKernel {
  Matrices source;
  Matrices destination;

  Domain domain(Index batch = 1) const { return {batch * destination.rows, destination.columns}; }

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    const Index matrix = row / destination.rows;
    const Index line = row % destination.rows;
    return [from = source.start + (matrix * source.rows + line) * source.columns,
            to = destination.start + row * destination.columns,
            columns = line < source.rows ? source.columns : 0](auto lanes) {
      lanes.store(to, load_before(columns, from, lanes, 0));
    };
  }
};

}  // namespace lockstep::inline kernels
