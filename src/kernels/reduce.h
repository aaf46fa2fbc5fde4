// Sums and maxima over any axes.
#pragma once

#include "kernels/skeleton.h"
#include "kernels/strided.h"

namespace lockstep::inline kernels {

template <Skeleton Over, class Combination>
struct Reduce : ReductionKernel<Over, 1, Combination> {
  TypedPointer operand;
  float* result;
  StridedRows<1> rows;  // The reduced axes are the inner digits. Columns are adjacent.
  Index results_per_group;
  bool squares;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = operand + rows.offsets(row)[0]](auto lanes) {
      const auto x = lanes.load(start);
      return std::array{squares ? x * x : x};
    };
  }

  LOCKSTEP_HOST_DEVICE void finish(Index group, Index column,
                                   const std::array<double, 1>& totals) const {
    result[group * results_per_group + column] = static_cast<float>(totals[0]);
  }
};

}  // namespace lockstep::inline kernels
