#include "data/images/taps.h"

#include <algorithm>
#include <cmath>

namespace lockstep::inline data {
namespace {

// The source's pixels that `from` touches, and where the result's pixels lie among them.
struct AxisMap {
  explicit AxisMap(const ResampledAxis& axis)
      : first(axis.from_start / axis.reduction),
        length((axis.from_start + axis.from_length - 1) / axis.reduction + 1 - first),
        offset(static_cast<double>(axis.from_start % axis.reduction) / axis.reduction),
        // OpenCV takes the reciprocal too, and its last bit decides ties between two neighbours.
        step(1 / (static_cast<double>(axis.to_length * axis.reduction) / axis.from_length)) {}

  double centre(Index place) const { return offset + (static_cast<double>(place) + 0.5) * step; }
  Tap tap(Index source, Index weight) const {
    return {static_cast<std::int32_t>(std::clamp<Index>(source, 0, length - 1)),
            static_cast<std::int32_t>(weight)};
  }

  Index first;
  Index length;
  double offset;
  double step;
};

double triangle_kernel(double distance) { return std::max(0.0, 1 - std::abs(distance)); }

// Keys' cubic convolution, with the given slope at a distance of 1.
double cubic_kernel(double distance, double slope) {
  const double x = std::abs(distance);
  if (x < 1) return ((slope + 2) * x - (slope + 3)) * x * x + 1;
  return x < 2 ? slope * (x - 1) * (x - 2) * (x - 2) : 0;
}

Taps nearest_taps(const ResampledAxis& axis, const AxisMap& map) {
  Taps taps{.each = 1};
  for (Index i = 0; i < axis.window_length; ++i) {
    const double position = map.offset + static_cast<double>(axis.window_start + i) * map.step;
    taps.all.push_back(map.tap(static_cast<Index>(position), 1));
  }
  return taps;
}

// The pixels at the edges repeat.
Taps interpolating_taps(const ResampledAxis& axis, const AxisMap& map, bool is_cubic) {
  const Index reach = is_cubic ? 2 : 1;
  Taps taps{.each = 2 * reach};
  taps.all.reserve(taps.each * axis.window_length);
  for (Index i = 0; i < axis.window_length; ++i) {
    const auto position = static_cast<float>(map.centre(axis.window_start + i) - 0.5);
    const auto before = static_cast<Index>(std::floor(position));
    const float fraction = position - static_cast<float>(before);
    for (Index k = 1 - reach; k <= reach; ++k) {
      const double distance = static_cast<double>(k) - fraction;
      const auto weight =
          static_cast<float>(is_cubic ? cubic_kernel(distance, -0.75) : triangle_kernel(distance));
      taps.all.push_back(map.tap(before + k, std::lrint(weight * (1 << kOpenCvWeightBits))));
    }
  }
  return taps;
}

// The filter is cut off at the edges, and what is left of it is normalised.
Taps antialiasing_taps(const ResampledAxis& axis, const AxisMap& map, bool is_cubic) {
  const double width = std::max(map.step, 1.0);
  const double reach = is_cubic ? 2 * width : width;
  Taps taps{.each = std::min(static_cast<Index>(std::ceil(2 * reach)), map.length)};
  taps.all.reserve(taps.each * axis.window_length);
  std::vector<double> running_sums(taps.each);
  for (Index i = 0; i < axis.window_length; ++i) {
    const double centre = map.centre(axis.window_start + i);
    const auto first = static_cast<Index>(std::max(centre - reach + 0.5, 0.0));
    double total = 0;
    for (Index k = 0; k < taps.each; ++k) {
      const double distance = (static_cast<double>(first + k) + 0.5 - centre) / width;
      if (first + k < map.length) {
        total += is_cubic ? cubic_kernel(distance, -0.5) : triangle_kernel(distance);
      }
      running_sums[k] = total;
    }
    // Rounding the running sums makes the weights add up to exactly 1, however many they are.
    const double scale = (1 << kAntialiasedWeightBits) / total;
    Index given = 0;
    for (Index k = 0; k < taps.each; ++k) {
      const Index due = std::lrint(running_sums[k] * scale);
      taps.all.push_back(map.tap(first + k, due - given));
      given = due;
    }
  }
  return taps;
}

}  // namespace

Taps filter_taps(Filter filter, const ResampledAxis& axis) {
  const AxisMap map(axis);
  Taps taps;
  switch (filter) {
    case Filter::Nearest: taps = nearest_taps(axis, map); break;
    case Filter::Bilinear:
    case Filter::Bicubic: taps = interpolating_taps(axis, map, filter == Filter::Bicubic); break;
    default: taps = antialiasing_taps(axis, map, filter == Filter::AntialiasedBicubic);
  }
  const std::int32_t unused = taps.all.front().source;
  for (Tap& tap : taps.all) tap.source -= unused;
  taps.start = map.first + unused;
  return taps;
}

}  // namespace lockstep::inline data
