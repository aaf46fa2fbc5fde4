// LMDB databases, whose records are read by number.
#pragma once

#include <lmdb.h>

#include <filesystem>
#include <string_view>
#include <vector>

#include "core/handle.h"
#include "lockstep/shape.h"

namespace lockstep {

using LmdbEnvironment = Handle<MDB_env*, mdb_env_close>;
using LmdbTransaction = Handle<MDB_txn*, mdb_txn_abort>;

void check_lmdb(int status, const std::filesystem::path& folder);

// Takes no lock and writes nothing, so any number of ranks can read a read-only folder.
class LmdbReader {
 public:
  explicit LmdbReader(const std::filesystem::path& folder);

  Index size() const { return std::ssize(records_); }
  // In the order of the keys. Safe from any thread.
  std::string_view record(Index index) const { return records_[index]; }

 private:
  LmdbEnvironment environment_;
  LmdbTransaction transaction_;
  std::vector<std::string_view> records_;  // Into the memory map.
};

}  // namespace lockstep
