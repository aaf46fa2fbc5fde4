// A softmax and the logarithm of its labelled class, without storing the probabilities. A row is a
// position, a column a class.
#pragma once

#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

struct LabelledScores {
  LOCKSTEP_HOST_DEVICE auto powers(Index row) const {
    return [start = scores + row * classes, largest = maxima[row]](auto lanes) {
      return exponential(lanes.load(start) - largest);
    };
  }

  TypedPointer scores;
  const float* maxima;
  const float* labels;  // -1 for an ignored position.
  float* totals;        // Each row's sum of exponentials.
  Index classes;
};

// Each row is a group.
struct LogLikelihood : ReductionKernel<Skeleton::ReduceColumns> {
  LabelledScores rows;
  float* result;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [powers = rows.powers(row)](auto lanes) { return std::array{powers(lanes)}; };
  }

  LOCKSTEP_HOST_DEVICE void finish(Index row, Index /*column*/, const Totals& totals) const {
    const auto label = static_cast<Index>(rows.labels[row]);
    const float total = rows.totals[row] = static_cast<float>(totals[0]);
    result[row] =
        label < 0 ? 0 : rows.scores[row * rows.classes + label] - rows.maxima[row] - logf(total);
  }
};

struct LogLikelihoodGradient : MapKernel {
  LabelledScores rows;
  const float* gradient;
  TypedPointer result;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    const auto label = static_cast<Index>(rows.labels[row]);
    return [=, this, powers = rows.powers(row), total = rows.totals[row],
            weight = label < 0 ? 0 : gradient[row]](auto lanes) {
      const auto one_hot = lanes.one_hot(label);
      lanes.store(result + row * rows.classes, weight * (one_hot - powers(lanes) / total));
    };
  }
};

}  // namespace lockstep::inline kernels
