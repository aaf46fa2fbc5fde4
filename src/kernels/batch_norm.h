// Batch norm on channels-last data: a row is a position, a column a channel.
#pragma once

#include <cmath>

#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

// moments = [sum of x per channel, sum of x^2 per channel, count], which add up over ranks.
// Floats only ever sum differences from the first row, so a large mean costs no precision.
struct ChannelMoments : ReductionKernel<Skeleton::ReduceRows, 2> {
  TypedPointer x;
  double* moments;
  Index positions;
  Index channels;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = x + row * channels](auto lanes) {
      const auto difference = lanes.load(start) - lanes.load(x);
      return std::array{difference, difference * difference};
    };
  }

  LOCKSTEP_HOST_DEVICE void finish(Index /*group*/, Index channel, const Totals& totals) const {
    const auto count = static_cast<double>(positions);
    const double origin = positions > 0 ? x[channel] : 0;
    moments[channel] = totals[0] + count * origin;
    moments[channels + channel] = totals[1] + origin * (2 * totals[0] + count * origin);
    if (channel == 0) moments[2 * channels] = count;
  }
};

// Turns moments into the statistics that normalise, and updates the running ones:
// running = decay * running + gain * batch.
struct BatchStatistics : ScalarMapKernel {
  const double* moments;
  float* mean;
  float* inverse_deviation;
  float* running_mean;
  float* running_variance;
  float* running_weight;  // One element, to which each batch contributes 1. May be null.
  Index channels;
  float epsilon;
  float decay;
  float gain;
  bool normalize_unbiased;
  bool accumulate_unbiased;

  LOCKSTEP_HOST_DEVICE auto operator()(Index /*row*/) const {
    return [this](Lanes<1> lane) {
      const Index channel = lane.column;
      const double count = moments[2 * channels];
      if (count == 0) return;  // Nothing reads the results, and the running ones stay.
      const double average = moments[channel] / count;
      const double spread = moments[channels + channel] / count - average * average;
      const double biased = spread < 0 ? 0 : spread;
      const double unbiased = count > 1 ? biased * count / (count - 1) : biased;
      mean[channel] = static_cast<float>(average);
      inverse_deviation[channel] =
          1 / sqrtf(static_cast<float>(normalize_unbiased ? unbiased : biased) + epsilon);
      accumulate(running_mean[channel], average);
      accumulate(running_variance[channel], accumulate_unbiased ? unbiased : biased);
      if (channel == 0 && running_weight != nullptr) accumulate(*running_weight, 1);
    };
  }

  LOCKSTEP_HOST_DEVICE void accumulate(float& running, double batch) const {
    running = decay * running + gain * static_cast<float>(batch);
  }
};

// The arguments that the forward and backward kernels share.
struct Normalization {
  TypedPointer x;
  const float* mean;
  const float* inverse_deviation;
  const float* scale;
  const float* shift;
  Index channels;
  bool relu;
  float ceiling = INFINITY;  // The ReLU's upper limit.

  template <int N>
  LOCKSTEP_HOST_DEVICE Pack<N> standardized(Index start, Lanes<N> lanes) const {
    return (lanes.load(x + start) - lanes.load(mean)) * lanes.load(inverse_deviation);
  }

  template <int N>
  LOCKSTEP_HOST_DEVICE Pack<N> scaled(const Pack<N>& standard, Lanes<N> lanes) const {
    return standard * lanes.load(scale) + lanes.load(shift);
  }

  // The gradient with respect to the ReLU's input. Recomputing that input is cheaper than reading
  // the ReLU's output.
  template <int N>
  LOCKSTEP_HOST_DEVICE Pack<N> gated(const Pack<N>& gradient, const Pack<N>& standard,
                                     Lanes<N> lanes) const {
    if (!relu) return gradient;
    const Pack<N> input = scaled(standard, lanes);
    return if_greater(input, 0, if_greater(input, ceiling, 0, gradient), 0);
  }
};

// y = relu(standardized * scale + shift + addend), where the ReLU and the addend are optional.
struct Normalize : MapKernel {
  Normalization norm;
  TypedPointer addend;
  TypedPointer y;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = row * norm.channels](auto lanes) {
      auto result = norm.scaled(norm.standardized(start, lanes), lanes);
      if (addend.is_given()) result = result + lanes.load(addend + start);
      lanes.store(y + start, norm.relu ? rectified(result, norm.ceiling) : result);
    };
  }
};

// The gradients of scale and shift, and this rank's part of their means over the batch.
struct NormalizeSums : ReductionKernel<Skeleton::ReduceRows, 2> {
  Normalization norm;
  TypedPointer y_gradient;
  const double* count;  // The elements behind the statistics. Null if the statistics are fixed.
  float* shift_gradient;
  float* scale_gradient;
  float* means;  // 2 x channels.
  bool unbiased;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = row * norm.channels](auto lanes) {
      const auto standard = norm.standardized(start, lanes);
      const auto gradient = norm.gated(lanes.load(y_gradient + start), standard, lanes);
      return std::array{gradient, gradient * standard};
    };
  }

  LOCKSTEP_HOST_DEVICE void finish(Index /*group*/, Index channel, const Totals& totals) const {
    shift_gradient[channel] = static_cast<float>(totals[0]);
    scale_gradient[channel] = static_cast<float>(totals[1]);
    if (count == nullptr) return;
    const double freedom = unbiased && *count > 1 ? *count - 1 : *count;
    means[channel] = static_cast<float>(totals[0] / *count);
    means[norm.channels + channel] = static_cast<float>(totals[1] / freedom);
  }
};

struct NormalizeGradient : MapKernel {
  Normalization norm;
  TypedPointer y_gradient;
  const float* means;  // Zeros if the statistics are fixed.
  TypedPointer x_gradient;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = row * norm.channels](auto lanes) {
      const auto standard = norm.standardized(start, lanes);
      const auto gradient = norm.gated(lanes.load(y_gradient + start), standard, lanes);
      const auto centered =
          gradient - lanes.load(means) - standard * lanes.load(means + norm.channels);
      lanes.store(x_gradient + start,
                  centered * (lanes.load(norm.scale) * lanes.load(norm.inverse_deviation)));
    };
  }
};

}  // namespace lockstep::inline kernels
