// Taking apart what users type.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::inline core {

inline constexpr std::string_view kBlanks = " \t\r\n\v\f";

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string text);

// How many letters must be added, dropped or replaced to turn a into b, whatever their case.
std::size_t edit_distance(std::string_view a, std::string_view b);

// Whether two names are the same but for case, and perhaps two letters that have changed places.
bool is_same_but_for_a_swap(std::string_view a, std::string_view b);

// Whether `typed` is near enough to `known` to be taken for a slip of the fingers.
bool is_typo_of(std::string_view typed, std::string_view known);

// Returns nothing unless the whole text is an integer.
std::optional<int> to_integer(std::string_view text);

// The parts between separators, without the white space around each. Empty text has none.
std::vector<std::string> split_at(std::string_view text, char separator);
std::vector<std::string> split_at_spaces(std::string_view text);

// The value of text that is all digits and fits an int.
std::optional<int> whole_number(std::string_view text);

// Whether the text is not empty, and has only ASCII letters, digits and characters of `others`.
bool is_made_of(std::string_view text, std::string_view others);

// "a, b" as its parts, without the blanks around them.
std::vector<std::string> comma_list(const std::string& text);

}  // namespace lockstep::inline core
