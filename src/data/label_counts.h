// How often each value occurs among labels, and their range and mean.
#pragma once

#include <cmath>
#include <map>
#include <span>
#include <vector>

#include "lockstep/shape.h"

namespace lockstep::inline data {

class LabelCounts {
 public:
  // The first `most_distinct` whole numbers that occur are counted one by one.
  explicit LabelCounts(std::size_t most_distinct) : most_distinct_(most_distinct) {}

  void add(std::span<const float> labels);
  // Appends the counts to `packed`, for another rank.
  void pack(std::vector<double>& packed) const;
  // Adds the counts that `packed` starts with, and takes them off it.
  void add_packed(std::span<const double>& packed);

  Index total() const { return total_; }
  const std::map<float, Index>& by_label() const { return by_label_; }
  Index count(float label) const { return by_label_.contains(label) ? by_label_.at(label) : 0; }
  // How many labels by_label() leaves out.
  Index others() const;

  // The least, the mean and the most are those of the finite labels.
  Index finite() const { return finite_; }
  float least() const { return least_; }
  double mean() const { return sum_ / static_cast<double>(finite_); }
  float most() const { return most_; }

 private:
  void add(float label, Index times);

  std::size_t most_distinct_;
  Index total_ = 0;
  Index finite_ = 0;
  double sum_ = 0;
  float least_ = INFINITY;
  float most_ = -INFINITY;
  std::map<float, Index> by_label_;
};

}  // namespace lockstep::inline data
