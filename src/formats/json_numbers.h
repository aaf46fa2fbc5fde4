// Keeps the whole numbers of a user's JSON exact on their way through the parser.
#pragma once

#include <string>
#include <string_view>

namespace lockstep::inline formats {

// Turns each whole number beyond 64 bits into a text of its digits, since the parser would round it
// to a double. The first such number of a process gets a warning. `json` need not be valid.
std::string quote_long_integers(std::string_view json);

}  // namespace lockstep::inline formats
