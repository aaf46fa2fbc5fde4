// Pooling of channels-last data with Caffe's edge rules: a row is a position, a column a channel.
#pragma once

#include <algorithm>
#include <cfloat>

#include "kernels/skeleton.h"

namespace lockstep {

struct Span {
  Index first;
  Index end;
};

struct PoolingAxis {
  // The inputs under the window of an output.
  LOCKSTEP_HOST_DEVICE Span inputs_of(Index output) const {
    const Index start = output * stride.value() - pad;
    return {std::max<Index>(start, 0), std::min(start + size, inputs.value())};
  }

  // The outputs whose windows cover an input.
  LOCKSTEP_HOST_DEVICE Span outputs_of(Index input) const {
    const Index padded = input + pad;
    return {padded < size ? 0 : stride.divide(padded - size) + 1,
            std::min(stride.divide(padded) + 1, outputs.value())};
  }

  // An average counts padding, but not what hangs over it.
  LOCKSTEP_HOST_DEVICE Index averaged(Index output) const {
    // Not std::clamp, whose references nvcc keeps in slow local memory.
    const Index room = inputs.value() + 2 * pad - output * stride.value();
    return room < 1 ? 1 : room < size ? room : Index{size};
  }

  Divisor inputs;
  Divisor outputs;
  Divisor stride;
  Index size = 1;
  Index pad = 0;
};

// The positions on one side of a pooling that a position on the other side is tied to.
template <int Axes>
struct Neighbourhood {
  // Calls `visit(position in the sample, coordinates)` in row-major order.
  template <int Axis = 0, class Visit>
  LOCKSTEP_HOST_DEVICE void for_each(Visit visit, Index outer = 0,
                                     std::array<Index, Axes> coordinates = {}) const {
    for (Index i = spans[Axis].first; i < spans[Axis].end; ++i) {
      coordinates[Axis] = i;
      if constexpr (Axis + 1 < Axes) {
        for_each<Axis + 1>(visit, outer * extents[Axis] + i, coordinates);
      } else {
        visit(outer * extents[Axis] + i, coordinates);
      }
    }
  }

  std::array<Span, Axes> spans;
  std::array<Index, Axes> extents;
  std::array<Index, Axes> own_coordinates;
  Index own_position;  // In its sample.
  Index sample_start;  // The offset of the neighbours' sample.
};

template <int Axes>
struct PoolingGeometry {
  template <bool OfOutput>
  LOCKSTEP_HOST_DEVICE Neighbourhood<Axes> neighbours(Index row) const {
    Neighbourhood<Axes> result;
    Index sample = row;
    Index own_count = 1;
    Index other_count = channels;
    for (int i = Axes - 1; i >= 0; --i) {
      const PoolingAxis& axis = axes[i];
      const Divisor& own = OfOutput ? axis.outputs : axis.inputs;
      const Index coordinate = own.split(sample);
      result.own_coordinates[i] = coordinate;
      result.spans[i] = OfOutput ? axis.inputs_of(coordinate) : axis.outputs_of(coordinate);
      result.extents[i] = (OfOutput ? axis.inputs : axis.outputs).value();
      own_count *= own.value();
      other_count *= result.extents[i];
    }
    result.own_position = row - sample * own_count;
    result.sample_start = sample * other_count;
    return result;
  }

  LOCKSTEP_HOST_DEVICE float average_weight(const std::array<Index, Axes>& output) const {
    Index count = 1;
    for (int i = 0; i < Axes; ++i) count *= axes[i].averaged(output[i]);
    return 1 / static_cast<float>(count);
  }

  std::array<PoolingAxis, Axes> axes;
  Index channels;
};

template <int Axes>
struct Pool : MapKernel {
  PoolingGeometry<Axes> geometry;
  const float* x;
  float* y;
  float* winners;  // The position of each first maximum in its sample. Null for an average.

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, row, window = geometry.template neighbours<true>(row)](auto lanes) {
      using Floats = FloatsOf<decltype(lanes)>;
      const Index channels = geometry.channels;
      const float* sample = x + window.sample_start;
      if (winners == nullptr) {
        Floats sum = 0;
        window.for_each(
            [&](Index position, auto) { sum = sum + lanes.load(sample + position * channels); });
        lanes.store(y + row * channels, sum * geometry.average_weight(window.own_coordinates));
        return;
      }
      Floats largest = -FLT_MAX;
      Floats winner = -1;
      window.for_each([&](Index position, auto) {
        const Floats value = lanes.load(sample + position * channels);
        winner = if_greater(value, largest, static_cast<float>(position), winner);
        // A NaN wins, so that it reaches the loss and is reported.
        largest = if_equal(value, value, if_greater(value, largest, value, largest), value);
      });
      lanes.store(y + row * channels, largest);
      lanes.store(winners + row * channels, winner);
    };
  }
};

// Each input gathers from the windows that cover it, so no two threads write one element.
template <int Axes>
struct PoolGradient : MapKernel {
  PoolingGeometry<Axes> geometry;
  const float* y_gradient;
  const float* winners;
  float* x_gradient;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, row, windows = geometry.template neighbours<false>(row)](auto lanes) {
      using Floats = FloatsOf<decltype(lanes)>;
      const Floats position = static_cast<float>(windows.own_position);
      Floats sum = 0;
      windows.for_each([&](Index output, const auto& coordinates) {
        const Index start = windows.sample_start + output * geometry.channels;
        const Floats gradient = lanes.load(y_gradient + start);
        sum = sum + (winners == nullptr
                         ? gradient * geometry.average_weight(coordinates)
                         : if_equal(lanes.load(winners + start), position, gradient, 0));
      });
      lanes.store(x_gradient + row * geometry.channels, sum);
    };
  }
};

}  // namespace lockstep
