// Patterns that name several archives: "train-{000..127}.tar", "{a,b}.tar" or "*.tar".
#pragma once

#include <string>
#include <vector>

namespace lockstep::inline io {

// Returns the matching paths. Throws Error if any choice between braces matches no file.
std::vector<std::string> expand_paths(const std::string& pattern);

}  // namespace lockstep::inline io
