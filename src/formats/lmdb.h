// LMDB databases: reading records by number, and writing new ones.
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

// The database gets its name only when it is complete.
class LmdbWriter {
 public:
  // Throws Error if the folder exists.
  explicit LmdbWriter(const std::filesystem::path& folder);
  LmdbWriter(const LmdbWriter&) = delete;
  LmdbWriter& operator=(const LmdbWriter&) = delete;
  ~LmdbWriter();

  void put(std::string_view key, std::string_view value);
  void finish();

 private:
  void commit();

  std::filesystem::path folder_;
  std::filesystem::path partial_;
  LmdbEnvironment environment_;
  LmdbTransaction transaction_;
  MDB_dbi database_ = 0;
  Index records_ = 0;
};

}  // namespace lockstep
