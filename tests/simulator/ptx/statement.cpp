#include "simulator/ptx/statement.h"

#include <algorithm>

namespace lockstep::simulator::ptx {
namespace {

constexpr std::string_view kSpaces = " \t\n";

void skip(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

std::string_view take(std::string_view& text, std::size_t count) {
  const std::string_view start = text.substr(0, count);
  text.remove_prefix(start.size());
  return start;
}

std::string_view take_word(std::string_view& text) {
  skip(text, kSpaces);
  return take(text, text.find_first_of(kSpaces));
}

}  // namespace

Words split(std::string_view text, std::string_view separators) {
  Words words;
  for (skip(text, separators); !text.empty(); skip(text, separators))
    words.push_back(take(text, text.find_first_of(separators)));
  return words;
}

std::optional<std::string_view> take_statement(std::string_view& text) {
  skip(text, " \t\n;");
  if (text.empty()) return std::nullopt;
  if (text.starts_with('{') || text.starts_with('}')) return take(text, 1);
  const std::string_view word = text.substr(0, text.find_first_of(kSpaces));
  if (word.ends_with(':')) return take(text, word.size());
  for (const std::string_view line : {".version", ".target", ".address_size", ".file", ".loc"}) {
    if (word == line) return take(text, text.find('\n'));
  }
  // A kernel's head ends where its body begins.
  const std::string_view to_semicolon = text.substr(0, text.find(';'));
  const bool is_head =
      word.starts_with('.') && to_semicolon.find(".entry") != std::string_view::npos;
  return take(text, is_head ? text.find('{') : to_semicolon.size());
}

InstructionText::InstructionText(std::string_view statement) {
  if (statement.starts_with('@')) guard = take_word(statement).substr(1);
  opcode = split(take_word(statement), ".");
  for (skip(statement, " \t\n,"); !statement.empty(); skip(statement, " \t\n,")) {
    const std::size_t end = statement.find(statement.starts_with('{') ? '}' : ',');
    operands.push_back(split(take(statement, end), " \t\n,{[]+|"));
    skip(statement, "}");
  }
}

}  // namespace lockstep::simulator::ptx
