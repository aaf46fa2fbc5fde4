// Normalisation of each row by its own statistics.
#pragma once

#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

// Each row is a group. Floats only sum differences from its first element, as in ChannelMoments.
struct RowStatistics : ReductionKernel<Skeleton::ReduceColumns, 2> {
  TypedPointer x;
  float* mean;
  float* inverse_deviation;
  Index columns;
  float epsilon;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [start = x + row * columns, origin = x[row * columns]](auto lanes) {
      const auto difference = lanes.load(start) - origin;
      return std::array{difference, difference * difference};
    };
  }

  LOCKSTEP_HOST_DEVICE void finish(Index row, Index /*column*/, const Totals& totals) const {
    const double offset = totals[0] / static_cast<double>(columns);
    const double variance = totals[1] / static_cast<double>(columns) - offset * offset;
    mean[row] = static_cast<float>(x[row * columns] + offset);
    inverse_deviation[row] = 1 / sqrtf(static_cast<float>(variance < 0 ? 0 : variance) + epsilon);
  }
};

struct NormalizeRows : MapKernel {
  TypedPointer x;
  const float* mean;
  const float* inverse_deviation;
  const float* scale;
  const float* shift;
  TypedPointer y;
  Index columns;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = row * columns, center = mean[row],
            factor = inverse_deviation[row]](auto lanes) {
      const auto standard = (lanes.load(x + start) - center) * factor;
      lanes.store(y + start, standard * lanes.load(scale) + lanes.load(shift));
    };
  }
};

}  // namespace lockstep::inline kernels
