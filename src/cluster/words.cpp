#include "cluster/words.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "core/text.h"

namespace lockstep {
namespace {

std::string shell_word(const std::string& word) {
  if (is_made_of(word, "_-+=.,:/@%")) return word;
  if (word.find('\'') != std::string::npos && word.find_first_of("\"$`\\!") == std::string::npos) {
    return '"' + word + '"';
  }
  std::string text = "'";
  for (const char letter : word) text += letter == '\'' ? "'\\''" : std::string(1, letter);
  return text + "'";
}

}  // namespace

Words split_at(std::string_view text, char separator) {
  Words parts;
  if (trimmed(text).empty()) return parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    parts.emplace_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return parts;
}

Words split_at_spaces(std::string_view text) {
  std::istringstream stream{std::string(text)};
  return {std::istream_iterator<std::string>(stream), {}};
}

std::optional<int> whole_number(std::string_view text) {
  return text.starts_with('-') ? std::nullopt : to_integer(text);
}

bool is_made_of(std::string_view text, std::string_view others) {
  return !text.empty() && std::ranges::all_of(text, [&](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') || others.find(letter) != std::string_view::npos;
  });
}

std::string shell_line(const Words& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kLongest = 200;
  std::string shown;
  for (const unsigned char byte : text.substr(0, kLongest)) {
    shown += byte < ' ' || byte > '~' ? fmt::format("\\x{:02X}", byte) : std::string(1, byte);
  }
  return fmt::format("\"{}{}\"", shown, text.size() > kLongest ? "..." : "");
}

}  // namespace lockstep
