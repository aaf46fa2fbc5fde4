// The weights of a filter along one axis, in fixed point.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/images/resample.h"

namespace lockstep::inline data {

// The bits after the point.
inline constexpr int kOpenCvWeightBits = 11;
inline constexpr int kPillowWeightBits = 22;

// One axis of a Resampling, for a source that is `reduction` times smaller than `from` assumes.
struct ResampledAxis {
  Index from_start = 0;
  Index from_length = 0;
  Index to_length = 0;
  Index window_start = 0;
  Index window_length = 0;
  Index reduction = 1;
};

struct Tap {
  std::int32_t source = 0;  // Counted from Taps::start.
  std::int32_t weight = 0;
};

// For each place in the window, equally many taps on adjacent or repeated sources, which never
// move back from one place to the next.
struct Taps {
  std::span<const Tap> of(Index place) const { return std::span(all).subspan(place * each, each); }
  Index length() const { return all.back().source + 1; }

  Index start = 0;
  Index each = 0;
  int weight_bits = kOpenCvWeightBits;
  std::vector<Tap> all;
};

Taps filter_taps(Filter filter, const ResampledAxis& axis);

}  // namespace lockstep::inline data
