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

// A filter that widens with the reduction.
struct AntialiasingFilter {
  AntialiasingFilter(const AxisMap& axis_map, bool cubic)
      : map(axis_map),
        is_cubic(cubic),
        width(std::max(map.step, 1.0)),
        reach(is_cubic ? 2 * width : width),
        weights(std::min(static_cast<Index>(std::ceil(2 * reach)), map.length)) {}

  // Fills `weights` for a place of the result, and returns their first source. The filter is cut
  // off at the edges, and what is left of it is normalised.
  Index weigh(Index place) {
    const double centre = map.centre(place);
    const auto first = static_cast<Index>(std::max(centre - reach + 0.5, 0.0));
    double total = 0;
    for (Index source = first; double& weight : weights) {
      const double distance = (static_cast<double>(source) + 0.5 - centre) / width;
      weight = is_cubic ? cubic_kernel(distance, -0.5) : triangle_kernel(distance);
      if (source++ >= map.length) weight = 0;
      total += weight;
    }
    for (double& weight : weights) weight /= total;
    return first;
  }

  // As many bits as leave the largest weight of the whole axis within 16, with its sign.
  int torch_weight_bits(Index places) {
    double largest = 0;
    for (Index place = 0; place < places; ++place) {
      weigh(place);
      largest = std::max(largest, std::ranges::max(weights));
    }
    int bits = 0;
    while (bits < kPillowWeightBits && std::lround(std::ldexp(largest, bits + 1)) <= INT16_MAX)
      ++bits;
    return bits;
  }

  const AxisMap& map;
  bool is_cubic;
  double width;
  double reach;
  std::vector<double> weights;
};

Taps antialiasing_taps(const ResampledAxis& axis, const AxisMap& map, Filter kind) {
  AntialiasingFilter filter(map,
                            kind == Filter::AntialiasedBicubic || kind == Filter::TorchBicubic);
  const bool is_torch = kind == Filter::TorchBilinear || kind == Filter::TorchBicubic;
  Taps taps{.each = std::ssize(filter.weights),
            .weight_bits = is_torch ? filter.torch_weight_bits(axis.to_length) : kPillowWeightBits};
  taps.all.reserve(taps.each * axis.window_length);
  const double scale = 1 << taps.weight_bits;
  for (Index i = 0; i < axis.window_length; ++i) {
    for (Index source = filter.weigh(axis.window_start + i); const double weight : filter.weights)
      taps.all.push_back(map.tap(source++, std::lround(weight * scale)));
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
    default: taps = antialiasing_taps(axis, map, filter);
  }
  const std::int32_t unused = taps.all.front().source;
  for (Tap& tap : taps.all) tap.source -= unused;
  taps.start = map.first + unused;
  return taps;
}

}  // namespace lockstep::inline data
