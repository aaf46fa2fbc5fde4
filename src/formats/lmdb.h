// LMDB databases, whose records are read by number.
#pragma once

#include <lmdb.h>

#include <filesystem>
#include <string_view>
#include <vector>

#include "formats/database.h"

namespace lockstep::inline formats {

using LmdbEnvironment = Handle<MDB_env*, mdb_env_close>;
using LmdbTransaction = Handle<MDB_txn*, mdb_txn_abort>;

void check_lmdb(int status, const std::filesystem::path& folder);

// Takes no lock. Opening it reads the pages of keys, but not those of large records.
class LmdbReader final : public Database {
 public:
  // `path` is the folder, or the data file itself.
  explicit LmdbReader(const std::filesystem::path& path);

  Index size() const override { return std::ssize(records_); }
  std::string_view record(Index index, std::string& /*room*/) const override {
    return record(index);
  }
  std::string_view record(Index index) const { return records_[index]; }

 private:
  LmdbEnvironment environment_;
  LmdbTransaction transaction_;
  std::vector<std::string_view> records_;  // The views point into the memory map.
};

}  // namespace lockstep::inline formats
