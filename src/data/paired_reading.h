// Reading several sources as one, so that an image stays with a target from another data layer.
#pragma once

#include <span>
#include <vector>

#include "data/reading_plan.h"

namespace lockstep::inline data {

// How a sample is mixed with its partner, in terms that suit an array of any size. If paired
// sources are mixed, this is the last field of each one's samples.
struct Mix {
  static constexpr Index kFloats = 6;

  float own_share;   // Of the whole sample.
  float own_weight;  // Of each pixel outside the box.
  // CutMix's box, as shares of the height and the width.
  float top;
  float left;
  float bottom;
  float right;
};

inline Field mix_field() { return {{Mix::kFloats}}; }

// Whether an array of one sample has a height and a width, so that CutMix's box has a place in it.
bool is_map(const Shape& sample);

// Gives the plans one order, and the random choices of the first. They shuffle if any does, and
// start where the largest rand_skip does. Their sources have one size and one batch size.
void align_plans(std::span<ReadingPlan* const> plans);

// The plan whose samples have the fields of all these aligned plans in turn.
ReadingPlan joined_plan(std::vector<ReadingPlan> plans);

// What each source of a joined plan reads for one of its samples.
std::vector<ReadRequest> paired_requests(const ReadingPlan& joined, const ReadRequest& request);
// Makes one sample of what they have read. The first source that mixes decides the mix for all.
Sample joined_sample(const ReadingPlan& joined, std::vector<Sample> parts);

}  // namespace lockstep::inline data
