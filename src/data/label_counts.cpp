#include "data/label_counts.h"

#include <algorithm>
#include <utility>

#include "kernels/check_indices.h"

namespace lockstep::inline data {

// A mask has long runs of one label.
void LabelCounts::add(std::span<const float> labels) {
  for (auto run = labels.begin(); run != labels.end();) {
    const auto end = std::find_if(run + 1, labels.end(), [&](float next) { return next != *run; });
    add(*run, end - run);
    run = end;
  }
}

void LabelCounts::add(float label, Index times) {
  total_ += times;
  if (!std::isfinite(label)) return;
  finite_ += times;
  sum_ += double{label} * static_cast<double>(times);
  least_ = std::min(least_, label);
  most_ = std::max(most_, label);
  const float whole = whole_label(label) + 0.0F;  // The sum turns -0 into 0.
  if (!std::isnan(whole) && (by_label_.size() < most_distinct_ || by_label_.contains(whole)))
    by_label_[whole] += times;
}

void LabelCounts::pack(std::vector<double>& packed) const {
  const auto put = [&](auto... numbers) { (packed.push_back(static_cast<double>(numbers)), ...); };
  put(total_, finite_, sum_, least_, most_, by_label_.size());
  for (const auto& [label, count] : by_label_) put(label, count);
}

void LabelCounts::add_packed(std::span<const double>& packed) {
  const auto take = [&] { return std::exchange(packed, packed.subspan(1)).front(); };
  total_ += static_cast<Index>(take());
  finite_ += static_cast<Index>(take());
  sum_ += take();
  least_ = std::min(least_, static_cast<float>(take()));
  most_ = std::max(most_, static_cast<float>(take()));
  for (auto distinct = static_cast<Index>(take()); distinct > 0; --distinct) {
    const auto label = static_cast<float>(take());
    by_label_[label] += static_cast<Index>(take());
  }
}

Index LabelCounts::others() const {
  Index rest = total_;
  for (const auto& [label, count] : by_label_) rest -= count;
  return rest;
}

}  // namespace lockstep::inline data
