// Reading a text file as editors and spreadsheets save it.
#pragma once

#include <string>
#include <string_view>

namespace lockstep::inline formats {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Returns the text without a byte-order mark, and with a line feed for each lone carriage return.
// Throws Error for a file that is not text, and says what the file is.
std::string read_text_file(const std::string& path, std::string_view role);

}  // namespace lockstep::inline formats
