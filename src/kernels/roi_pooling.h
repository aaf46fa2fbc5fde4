// Maxima over the bins of regions, on channels-last data. A column is a channel.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

struct RoiGeometry {
  const float* images;  // For each region, its image or -1.
  const float* boxes;   // For each region x1, y1, x2, y2.
  float scale;
  Index regions;
  Index height;
  Index width;
  Index channels;
  Index bin_rows;
  Index bin_columns;

  // The positions of one of `bins` bins along the box's axis 0 (x) or 1 (y).
  LOCKSTEP_HOST_DEVICE Span span(Index region, int axis, Index bin, Index bins,
                                 Index extent) const {
    const auto edge = [&](int i) { return roundf(boxes[4 * region + i] * scale); };
    const float start = edge(axis);
    const float each = fmaxf(edge(axis + 2) - start + 1, 1) / static_cast<float>(bins);
    const auto clipped = [&](float offset) {
      return static_cast<Index>(fminf(fmaxf(start + offset, 0), static_cast<float>(extent)));
    };
    return {clipped(floorf(static_cast<float>(bin) * each)),
            clipped(ceilf(static_cast<float>(bin + 1) * each))};
  }
};

// A row is a bin of a region.
struct RoiPool : MapKernel {
  RoiGeometry geometry;
  const float* x;
  float* y;
  float* winners;  // Positions in the image; -1 for an empty bin.

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    const RoiGeometry& g = geometry;
    const Index region = row / (g.bin_rows * g.bin_columns);
    const auto image = static_cast<Index>(g.images[region]);
    const Span columns = g.span(region, 0, row % g.bin_columns, g.bin_columns, g.width);
    const Span rows = g.span(region, 1, row / g.bin_columns % g.bin_rows, g.bin_rows, g.height);
    return [=, this](auto lanes) {
      using Floats = FloatsOf<decltype(lanes)>;
      const Index channels = geometry.channels;
      const Index first = image * geometry.height * geometry.width;
      Floats largest = -FLT_MAX;
      Floats winner = -1;
      for (Index i = rows.first; i < rows.end && image >= 0; ++i) {
        for (Index j = columns.first; j < columns.end; ++j) {
          const Index position = i * geometry.width + j;
          const Floats value = lanes.load(x + (first + position) * channels);
          winner = if_greater(value, largest, static_cast<float>(position), winner);
          largest = larger(value, largest);
        }
      }
      lanes.store(y + row * channels, if_equal(largest, -FLT_MAX, 0, largest));
      lanes.store(winners + row * channels, winner);
    };
  }
};

// Adds to a gradient that has been zeroed. A row is an image, and one thread takes all of that
// image's regions, in order.
struct RoiPoolGradient : ScalarMapKernel {
  RoiGeometry geometry;
  const float* y_gradient;
  const float* winners;
  float* x_gradient;

  LOCKSTEP_HOST_DEVICE auto operator()(Index image) const {
    return [this, image](Lanes<1> lane) {
      const RoiGeometry& g = geometry;
      const Index bins = g.bin_rows * g.bin_columns;
      float* map = x_gradient + image * g.height * g.width * g.channels + lane.column;
      for (Index region = 0; region < g.regions; ++region) {
        if (static_cast<Index>(g.images[region]) != image) continue;
        for (Index bin = region * bins; bin < (region + 1) * bins; ++bin) {
          const Index at = bin * g.channels + lane.column;
          if (winners[at] >= 0) map[static_cast<Index>(winners[at]) * g.channels] += y_gradient[at];
        }
      }
    };
  }
};

}  // namespace lockstep::inline kernels
