// Taking apart what users type.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

inline constexpr std::string_view kBlanks = " \t\r\n\v\f";

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string text);

// Nothing unless all of the text is one.
std::optional<int> to_integer(std::string_view text);

// "a, b" as its parts, without the blanks around them.
std::vector<std::string> comma_list(const std::string& text);

}  // namespace lockstep
