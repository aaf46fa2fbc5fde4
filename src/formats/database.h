// An LMDB or a LevelDB, whose records are read by number.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/handle.h"
#include "lockstep/shape.h"

namespace lockstep::inline formats {

// Any number of ranks and threads can read a Database, and none of them writes to its folder.
class Database : public AbstractBase {
 public:
  virtual Index size() const = 0;
  // Records are numbered in the order of their keys. The result may point into `room`.
  virtual std::string_view record(Index index, std::string& room) const = 0;
};

// `backend` is "lmdb", "leveldb", or empty for whichever the folder holds. Throws Error if there
// are no records.
std::unique_ptr<Database> open_database(const std::filesystem::path& folder,
                                        const std::string& backend = "");

// Throws Error unless `backend` is "lmdb" or "leveldb".
void check_backend(const std::string& backend);

// The backend of the database at this path, if there is one. An LMDB may be a single file.
std::optional<std::string> stored_backend(const std::filesystem::path& path);

}  // namespace lockstep::inline formats
