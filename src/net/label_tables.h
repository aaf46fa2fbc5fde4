// The counts of one top's labels, as lines of text that stay readable with many classes.
#pragma once

#include <set>
#include <string>

#include "data/label_counts.h"
#include "data/top_values.h"

namespace lockstep::inline net {

// Columns of a top whose labels are counted together.
struct LabelGroup {
  static LabelGroup of_classes(ColumnRange columns);
  static LabelGroup of_numbers(ColumnRange columns, std::set<int> ignored);

  ColumnRange columns;
  LabelCounts counts;
  bool has_classes = false;
  Index classes = 0;  // How many the net scores, or 0 if it scores none.
  std::set<int> ignored;
};

// For classes, says how often each occurs, and which never do. For other numbers, says how often a
// column of zeros and ones is 1, and gives the least, the mean and the most of any other column.
std::vector<std::string> label_tables(std::span<const LabelGroup> groups, const ClassNames& names);

}  // namespace lockstep::inline net
