#include "data/class_labels.h"

#include <algorithm>
#include <map>
#include <set>

namespace lockstep::inline data {

NumberedClasses::NumberedClasses(const ClassNames& names) {
  constexpr std::size_t kMostDigits = 9;
  for (int label = 0; const std::string& name : names) {
    if (!name.empty() && name.size() <= kMostDigits &&
        name.find_first_not_of("0123456789") == std::string::npos)
      labels_.emplace(std::stoi(name), label++);
  }
  if (labels_.size() < names.size()) labels_.clear();
}

int NumberedClasses::label(int number) const {
  if (labels_.empty() || number < 0) return number;
  const auto found = labels_.find(number);
  return found != labels_.end() ? found->second
                                : std::max(number, static_cast<int>(labels_.size()));
}

void ClassLabels::add(const std::string& name, bool has_samples) {
  labels_.push_back(static_cast<int>(own_.size()));
  own_.push_back(name);
  names_.push_back(name);
  if (has_samples) with_samples_.push_back(name);
}

void ClassLabels::assign(ClassNames names) {
  std::map<std::string, int> label_of_name;
  for (int label = 0; const std::string& name : names) label_of_name.emplace(name, label++);
  for (std::size_t i = 0; i < own_.size(); ++i) labels_[i] = label_of_name[own_[i]];
  names_ = std::move(names);
}

std::vector<std::string> ClassLabels::missing_from(const ClassNames& names) const {
  const std::set known(names.begin(), names.end());
  std::vector<std::string> missing = with_samples_;
  std::erase_if(missing, [&](const std::string& name) { return known.contains(name); });
  return missing;
}

ClassNames ClassLabels::appended_to(ClassNames names) const {
  std::ranges::move(missing_from(names), std::back_inserter(names));
  return names;
}

}  // namespace lockstep::inline data
