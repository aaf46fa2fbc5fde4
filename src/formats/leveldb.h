// Reading a LevelDB, which the library locks and rewrites as it opens it.
#pragma once

#include "formats/database.h"

namespace lockstep::inline formats {

// Opens a private view of the folder, and reads through it once to number the keys.
std::unique_ptr<Database> open_leveldb(const std::filesystem::path& folder);

}  // namespace lockstep::inline formats
