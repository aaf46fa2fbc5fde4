// A command's arguments and environment, and quoting text for a shell or a message.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.h"

namespace lockstep::inline core {

using Args = std::vector<std::string>;
using Environment = std::map<std::string, std::string>;

// What a POSIX shell reads back as exactly these words.
std::string shell_line(const Args& words);

// In double quotes, cut short, and with escapes for what a terminal would hide or obey.
std::string in_quotes(std::string_view text);

// The value of an environment variable of this process.
std::string variable_or_empty(const char* name);

}  // namespace lockstep::inline core
