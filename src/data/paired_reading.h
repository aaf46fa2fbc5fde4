// Reading several data sets as one, so that an image stays with a target from another data layer.
#pragma once

#include <span>
#include <vector>

#include "data/reading_plan.h"

namespace lockstep::inline data {

// How a sample is mixed with its partner, in terms that suit an array of any size. If paired data
// sets are mixed, this is the last field of each one's samples.
struct Mix {
  static constexpr Index kFloats = 6;

  float own_share;   // How much of the whole mixture is the sample's own.
  float own_weight;  // The weight of the sample's own pixels outside the box.
  // CutMix's box, as shares of the height and the width.
  float top;
  float left;
  float bottom;
  float right;
};

// The position in the stream of the sample that is mixed with the one at `position`.
inline Index partner_position(Index position) { return position ^ 1; }

inline Field mix_field() { return {{Mix::kFloats}}; }

// Whether an array of one sample has a height and a width, so that CutMix's box has a place in it.
bool is_map(const Shape& sample);

// Gives all plans the same order of samples, and the random choices of the first plan. All shuffle
// if any plan does, and all start at the largest rand_skip. Their data sets must have the same size
// and batch size.
void align_plans(std::span<ReadingPlan* const> plans);

// Joins aligned plans into one, whose samples have each plan's fields in turn.
ReadingPlan joined_plan(std::vector<ReadingPlan> plans);

// The index, in the data set of one of its plans, of a joined plan's sample.
Index paired_index(const ReadingPlan& joined, const ReadingPlan& plan, Index index);
// Turns a request for a joined plan's sample into a request to each of its data sets.
std::vector<ReadRequest> paired_requests(const ReadingPlan& joined, const ReadRequest& request);
// Joins what the data sets have read into one sample. The first that mixes decides the mix for all.
Sample joined_sample(const ReadingPlan& joined, Index index, std::vector<Sample> parts);

}  // namespace lockstep::inline data
