#include "core/error.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>

namespace lockstep::inline core {
namespace {

bool same_letter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (same_letter(letter, b[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion(std::string_view typed, std::vector<std::string> known) {
  constexpr std::size_t kLongestName = 200;
  constexpr std::size_t kLongestList = 12;
  typed = typed.substr(0, kLongestName);
  std::ranges::sort(known);
  const auto distance = [&](const std::string& name) { return edit_distance(typed, name); };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest == known.end()) return "";
  if (distance(*nearest) <= std::max<std::size_t>(2, typed.size() / 3)) {
    return fmt::format(" Did you mean \"{}\"?", *nearest);
  }
  if (known.size() > kLongestList) return "";
  return fmt::format(" Choose from: {}.", fmt::join(known, ", "));
}

std::string counted(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace lockstep::inline core
