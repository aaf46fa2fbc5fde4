// What a sample is labelled with.
#pragma once

#include <optional>
#include <variant>
#include <vector>

namespace lockstep::inline data {

// The number of a class, or the targets of a regression or of a multi-label task.
using Label = std::variant<int, std::vector<float>>;

inline std::optional<int> class_of(const std::optional<Label>& label) {
  if (!label || !std::holds_alternative<int>(*label)) return std::nullopt;
  return std::get<int>(*label);
}

}  // namespace lockstep::inline data
