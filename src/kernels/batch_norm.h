// Batch norm's statistics of channels-last data: a row is a position, a column a channel.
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
  float* divisors;  // What the sums behind the mean and the variance were divided by.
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
      if (count == 0) {  // The running statistics stay. Per-channel factors still read the others.
        mean[channel] = inverse_deviation[channel] = 0;
        if (channel == 0) divisors[0] = divisors[1] = 1;
        return;
      }
      const double average = moments[channel] / count;
      const double spread = moments[channels + channel] / count - average * average;
      const double biased = spread < 0 ? 0 : spread;
      const double unbiased = count > 1 ? biased * count / (count - 1) : biased;
      mean[channel] = static_cast<float>(average);
      inverse_deviation[channel] =
          1 / sqrtf(static_cast<float>(normalize_unbiased ? unbiased : biased) + epsilon);
      accumulate(running_mean[channel], average);
      accumulate(running_variance[channel], accumulate_unbiased ? unbiased : biased);
      if (channel > 0) return;
      divisors[0] = static_cast<float>(count);
      divisors[1] = static_cast<float>(normalize_unbiased && count > 1 ? count - 1 : count);
      if (running_weight != nullptr) accumulate(*running_weight, 1);
    };
  }

  LOCKSTEP_HOST_DEVICE void accumulate(float& running, double batch) const {
    running = decay * running + gain * static_cast<float>(batch);
  }
};

}  // namespace lockstep::inline kernels
