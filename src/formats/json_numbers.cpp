#include "formats/json_numbers.h"

#include <glog/logging.h>

#include <algorithm>
#include <charconv>
#include <cstdint>

namespace lockstep::inline formats {
namespace {

template <class Integer>
bool overflows(std::string_view word) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  return error == std::errc::result_out_of_range && end == word.data() + word.size();
}

// Returns the text, the number or else the one character with which `json` starts.
std::string_view first_word(std::string_view json) {
  if (json[0] != '"')
    return json.substr(0, std::max<std::size_t>(1, json.find_first_not_of("0123456789+-.eE")));
  std::size_t end = 1;
  while (end < json.size() && json[end] != '"') end += json[end] == '\\' ? 2 : 1;
  return json.substr(0, end + 1);
}

}  // namespace

std::string quote_long_integers(std::string_view json) {
  std::string quoted;
  while (!json.empty()) {
    const std::string_view word = first_word(json);
    json.remove_prefix(word.size());
    if (word[0] == '-' ? overflows<std::int64_t>(word) : overflows<std::uint64_t>(word)) {
      LOG_FIRST_N(WARNING, 1)
          << "Whole numbers beyond 64 bits are copied as texts of their digits.";
      quoted.append(1, '"').append(word).append(1, '"');
    } else {
      quoted += word;
    }
  }
  return quoted;
}

}  // namespace lockstep::inline formats
