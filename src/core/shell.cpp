#include "core/shell.h"

#include <fmt/format.h>
#include <cstdlib>

#include "core/text.h"

namespace lockstep::inline core {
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

std::string shell_line(const Args& words) {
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

std::string variable_or_empty(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace lockstep::inline core
