// PTX's text as statements: directives, labels, instructions and braces.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace lockstep::simulator::ptx {

using Words = std::vector<std::string_view>;

// The parts between any of these characters. None is empty.
Words split(std::string_view text, std::string_view separators);

// Takes the next statement off the text, which has no comments. It comes without its semicolon, but
// a label keeps its colon. Nothing at the end.
std::optional<std::string_view> take_statement(std::string_view& text);

// "@!%p1 st.global.v2.f32 [%rd1+8], {%f1, %f2}".
struct InstructionText {
  explicit InstructionText(std::string_view statement);

  std::string_view guard;       // "!%p1", or empty.
  Words opcode;                 // "st", "global", "v2", "f32".
  std::vector<Words> operands;  // Each has its words: "%rd1" and "8", then "%f1" and "%f2".
};

}  // namespace lockstep::simulator::ptx
