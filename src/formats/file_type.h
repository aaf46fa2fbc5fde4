// Says what a file is, when it is not what it should be.
#pragma once

#include <string>
#include <string_view>

namespace lockstep::inline formats {

bool is_text(std::string_view bytes);
bool is_lfs_pointer(std::string_view bytes);

// Throws Error: `path` is not a `role`, but probably something else, which belongs elsewhere.
[[noreturn]] void fail_mixed_up(const std::string& path, std::string_view role,
                                std::string_view bytes);

}  // namespace lockstep::inline formats
