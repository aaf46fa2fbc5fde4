// Pooling of channels-last data with Caffe's edge rules: a row is a position, a column a channel.
#pragma once

#include <algorithm>
#include <cfloat>

#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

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

  // The divisor of an average. It counts padding, but not the part of a window beyond the padding.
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

// The inputs that one output reads, or the outputs that read one input.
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
  Index own_position;  // The position within its sample.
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

  // The index of an input within an output's window.
  LOCKSTEP_HOST_DEVICE Index tap(const std::array<Index, Axes>& input,
                                 const std::array<Index, Axes>& output) const {
    Index place = 0;
    for (int i = 0; i < Axes; ++i)
      place = place * axes[i].size + input[i] + axes[i].pad - output[i] * axes[i].stride.value();
    return place;
  }

  std::array<PoolingAxis, Axes> axes;
  Index channels;
};

// Records which input was each window's first maximum. If both pointers are null, the pooling takes
// averages.
struct MaxPoolIndices {
  static constexpr Index kMostTaps = 255;  // Also marks a window that has no maximum.

  LOCKSTEP_HOST_DEVICE bool are_given() const { return taps != nullptr || positions != nullptr; }

  std::uint8_t* taps = nullptr;  // The maximum's index within its window.
  float* positions = nullptr;    // The maximum's position within its sample, or -1.
};

template <int Axes>
struct PoolWindows : MapKernel {
  PoolingGeometry<Axes> geometry;
  TypedPointer x;
  TypedPointer y;
  MaxPoolIndices winners;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, row, window = geometry.template neighbours<true>(row)](auto lanes) {
      using Floats = FloatsOf<decltype(lanes)>;
      const Index channels = geometry.channels;
      const TypedPointer sample = x + window.sample_start;
      if (!winners.are_given()) {
        Floats sum = 0;
        window.for_each(
            [&](Index position, auto) { sum = sum + lanes.load(sample + position * channels); });
        lanes.store(y + row * channels, sum * geometry.average_weight(window.own_coordinates));
        return;
      }
      const bool by_tap = winners.taps != nullptr;
      Floats largest = -FLT_MAX;
      Floats winner = by_tap ? float{MaxPoolIndices::kMostTaps} : -1;
      window.for_each([&](Index position, const auto& coordinates) {
        const Floats value = lanes.load(sample + position * channels);
        const Index name = by_tap ? geometry.tap(coordinates, window.own_coordinates) : position;
        winner = if_greater(value, largest, static_cast<float>(name), winner);
        largest = larger(value, largest);
      });
      lanes.store(y + row * channels, largest);
      by_tap ? lanes.store(winners.taps + row * channels, winner)
             : lanes.store(winners.positions + row * channels, winner);
    };
  }
};

// Each input gathers from the windows that cover it, so no two threads write one element.
template <int Axes>
struct PoolGradient : MapKernel {
  PoolingGeometry<Axes> geometry;
  TypedPointer y_gradient;
  MaxPoolIndices winners;
  TypedPointer x_gradient;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, row, windows = geometry.template neighbours<false>(row)](auto lanes) {
      using Floats = FloatsOf<decltype(lanes)>;
      Floats sum = 0;
      windows.for_each([&](Index output, const auto& coordinates) {
        const Index start = windows.sample_start + output * geometry.channels;
        const Floats gradient = lanes.load(y_gradient + start);
        if (winners.taps != nullptr) {
          const auto tap = static_cast<float>(geometry.tap(windows.own_coordinates, coordinates));
          sum = sum + if_equal(lanes.load(winners.taps + start), tap, gradient, 0);
        } else if (winners.positions != nullptr) {
          const auto position = static_cast<float>(windows.own_position);
          sum = sum + if_equal(lanes.load(winners.positions + start), position, gradient, 0);
        } else {
          sum = sum + gradient * geometry.average_weight(coordinates);
        }
      });
      lanes.store(x_gradient + row * geometry.channels, sum);
    };
  }
};

// The gradient of max pooling whose windows cover each input exactly once. A row is a window, which
// writes the gradients of its own inputs.
struct TiledPoolGradient : MapKernel {
  PoolingGeometry<2> geometry;
  TypedPointer y_gradient;
  const std::uint8_t* taps;
  TypedPointer x_gradient;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, start = row * geometry.channels,
            window = geometry.neighbours<true>(row)](auto lanes) {
      const auto winner = lanes.load(taps + start);
      const auto gradient = lanes.load(y_gradient + start);
      window.for_each([&](Index position, const auto& coordinates) {
        const auto tap = static_cast<float>(geometry.tap(coordinates, window.own_coordinates));
        lanes.store(x_gradient + (window.sample_start + position * geometry.channels),
                    if_equal(winner, tap, gradient, 0));
      });
    };
  }
};

}  // namespace lockstep::inline kernels
