#include "core/error.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/text.h"

namespace lockstep::inline core {

std::string suggestion(std::string_view typed, std::vector<std::string> known) {
  constexpr std::size_t kLongestName = 200;
  constexpr std::size_t kLongestList = 12;
  typed = typed.substr(0, kLongestName);
  std::ranges::sort(known);
  std::vector<std::string> near = known;
  std::erase_if(near, [&](const std::string& name) { return !is_typo_of(typed, name); });
  if (!near.empty()) {
    const auto distance = [&](const std::string& name) { return edit_distance(typed, name); };
    return fmt::format(" Did you mean \"{}\"?", *std::ranges::min_element(near, {}, distance));
  }
  if (known.empty() || known.size() > kLongestList) return "";
  return fmt::format(" Choose from: {}.", fmt::join(known, ", "));
}

std::string counted(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace lockstep::inline core
