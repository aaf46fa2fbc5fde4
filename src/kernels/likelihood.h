// A softmax and the logarithm of its labelled class, without storing the probabilities. A row is a
// position, a column a class.
#pragma once

#include <cfloat>

#include "kernels/pad.h"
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

// The online softmax, which finds a row's maximum and its sum of exponentials in one read. Column c
// is a part of the row: the classes c, c + parts, c + 2 * parts and so on.
struct SoftmaxParts : MapKernel {
  static constexpr int kLoadsAtOnce = 4;

  TypedPointer scores;
  Index classes;
  Index pitch;
  float* maxima;  // Rows x parts.
  float* totals;  // Rows x parts. The sums of exp(score - the part's maximum).
  Index parts;    // A multiple of the widest pack.

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    // Given `this`, nvcc 13.0 takes the typed form's `start` for an address on the stack.
    return [*this, row, start = scores + row * pitch](auto lanes) {
      using Floats = FloatsOf<decltype(lanes)>;
      Floats largest = -FLT_MAX;  // Finite, since all of a part's scores may be -infinity.
      Floats total = 0;
      const auto add = [&](const auto&... x) {
        const Floats before = largest;
        ((largest = Largest::combine(largest, x)), ...);
        total = total * exponential(before - largest) + (exponential(x - largest) + ...);
      };
      Index first = 0;
      for (; first + kLoadsAtOnce * parts <= classes; first += kLoadsAtOnce * parts) {
        const auto load = [&](int i) { return lanes.load(start + (first + i * parts)); };
        add(load(0), load(1), load(2), load(3));
      }
      for (; first < classes; first += parts)
        add(load_before(classes - first, start + first, lanes, -INFINITY));
      lanes.store(maxima + row * parts, largest);
      lanes.store(totals + row * parts, total);
    };
  }
};

// What LogLikelihood gives, from the results of SoftmaxParts. Each row is a group, and a column is
// a part. It also makes the padding's scores -infinity, so that their gradient will be 0.
struct LogLikelihoodOfParts : ReductionKernel<Skeleton::ReduceColumns> {
  LogLikelihood whole;  // Its classes include the padding.
  SoftmaxParts of;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, first = row * of.parts, largest = whole.rows.maxima[row]](auto lanes) {
      return std::array{lanes.load(of.totals + first) *
                        exponential(lanes.load(of.maxima + first) - largest)};
    };
  }

  LOCKSTEP_HOST_DEVICE void finish(Index row, Index column, const Totals& totals) const {
    whole.finish(row, column, totals);
    for (Index i = of.classes; i < of.pitch; ++i) of.scores.set(row * of.pitch + i, -INFINITY);
  }
};

struct LogLikelihoodGradient : MapKernel {
  LabelledScores rows;
  const float* gradient;
  TypedPointer result;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    const auto label = static_cast<Index>(rows.labels[row]);
    return [label, start = result + row * rows.classes, powers = rows.powers(row),
            reciprocal = 1 / rows.totals[row], weight = label < 0 ? 0 : gradient[row]](auto lanes) {
      lanes.store(start, weight * (lanes.one_hot(label) - powers(lanes) * reciprocal));
    };
  }
};

}  // namespace lockstep::inline kernels
