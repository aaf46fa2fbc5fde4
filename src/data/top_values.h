// The values that one sample gives to a top of its data layer, as the host can tell them.
#pragma once

#include <limits>
#include <span>
#include <vector>

#include "data/dataset.h"

namespace lockstep::inline data {

// The elements [first, end) of a sample's values in a top. By default, all of them.
struct ColumnRange {
  std::span<const float> of(std::span<const float> values) const;
  bool has(Index column) const { return column >= first && column < end; }
  bool operator==(const ColumnRange&) const = default;

  Index first = 0;
  Index end = std::numeric_limits<Index>::max();
};

// Whether the top is an image that the device has to unpack. Any other top is its field as it is.
bool is_packed_top(const Dataset& dataset, int top);

// The values are not mixed with a partner's, and an image's are channels-last. If the sample joins
// those of several data sets, this one's fields start at `first_field`.
std::vector<float> top_values(const Dataset& dataset, const Sample& sample, int top,
                              Index first_field = 0);

}  // namespace lockstep::inline data
