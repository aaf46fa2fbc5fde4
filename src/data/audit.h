// Reading every sample of a data set once, to find the bad ones.
#pragma once

#include <functional>
#include <span>

#include "data/reading_plan.h"
#include "data/top_values.h"

namespace lockstep::inline data {

// What a loss or a metric accepts in some columns of a top.
struct LabelRange {
  int top;
  ColumnRange columns;
  Index limit;
  std::optional<int> ignored;
  std::string_view remedy;  // For a label out of range.
};

// What the net requires of a data set's samples.
struct Constraints {
  std::vector<LabelRange> labels;
  // Throws Error for fields that the net cannot take. One thread calls it at a time.
  std::function<void(const Fields&)> check_fields;
};

// Returns a message for each bad sample of this rank's part of the data set, in order. `observe`
// gets each sample that can be read, whatever its labels are, from one thread at a time.
std::vector<std::string> find_bad_samples(const ReadingPlan& plan, const Constraints& constraints,
                                          int threads,
                                          const std::function<void(const Sample&)>& observe);

// Throws Error for a label that is neither a whole number from 0 to below `limit`, nor ignored.
void check_labels(std::span<const float> labels, Index limit, std::optional<int> ignored,
                  std::string_view remedy);

// The error message for a label that check_labels refuses. `remedy` ends it if the label is out of
// range.
std::string bad_label_text(float label, Index limit, std::string_view remedy);

}  // namespace lockstep::inline data
