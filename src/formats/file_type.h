// Diagnoses a file of the wrong type, such as weights that were given as a solver.
#pragma once

#include <string>
#include <string_view>

namespace lockstep::inline formats {

bool is_text(std::string_view bytes);
bool is_lfs_pointer(std::string_view bytes);

// Throws an Error which says that `path` is not a `role`, what `bytes` suggest it is instead, and
// where such a file belongs.
[[noreturn]] void fail_wrong_file_type(const std::string& path, std::string_view role,
                                       std::string_view bytes);

}  // namespace lockstep::inline formats
