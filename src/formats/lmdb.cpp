#include "formats/lmdb.h"

#include <unistd.h>

#include "core/error.h"
#include "formats/file.h"

namespace lockstep {
namespace {

void check_lmdb(int status, const std::filesystem::path& folder) {
  if (status != MDB_SUCCESS) {
    fail("cannot use the database {}: {}. Check the disk and its permissions, or make it again.",
         folder.string(), mdb_strerror(status));
  }
}

MDB_val as_lmdb_value(std::string_view bytes) {
  return {bytes.size(), const_cast<char*>(bytes.data())};
}

}  // namespace

LmdbReader::LmdbReader(const std::filesystem::path& folder) {
  std::error_code error;
  const auto bytes = std::filesystem::file_size(folder / "data.mdb", error);
  if (error) {
    fail("cannot read the database {}: {}. {}", (folder / "data.mdb").string(), error.message(),
         path_remedy(folder));
  }
  const auto check = [&](int status) { check_lmdb(status, folder); };
  check(bytes == 0 ? MDB_INVALID : mdb_env_create(Into(environment_)));
  check(mdb_env_set_mapsize(environment_.get(), bytes));
  check(mdb_env_open(environment_.get(), folder.c_str(), MDB_RDONLY | MDB_NOLOCK | MDB_NOTLS, 0));

  // Reading past the end of the map would be a bus error.
  MDB_envinfo extent;
  MDB_stat pages;
  check(mdb_env_info(environment_.get(), &extent));
  check(mdb_env_stat(environment_.get(), &pages));
  if (extent.me_last_pgno >= bytes / pages.ms_psize) {
    fail("the database {} is cut short. Copy or make it again.", folder.string());
  }

  MDB_dbi database = 0;
  Handle<MDB_cursor*, mdb_cursor_close> cursor;
  check(mdb_txn_begin(environment_.get(), nullptr, MDB_RDONLY, Into(transaction_)));
  check(mdb_dbi_open(transaction_.get(), nullptr, 0, &database));
  check(mdb_cursor_open(transaction_.get(), database, Into(cursor)));
  MDB_val key;
  MDB_val value;
  int status = MDB_SUCCESS;
  while ((status = mdb_cursor_get(cursor.get(), &key, &value, MDB_NEXT)) == MDB_SUCCESS) {
    records_.emplace_back(static_cast<const char*>(value.mv_data), value.mv_size);
  }
  if (status != MDB_NOTFOUND) check(status);
}

LmdbWriter::LmdbWriter(const std::filesystem::path& folder)
    : folder_(folder.has_filename() ? folder : folder.parent_path()),
      partial_(fmt::format("{}.{}.partial", folder_.string(), getpid())) {
  if (std::filesystem::exists(folder_)) {
    fail("{} exists already. Remove it, or choose another name.", folder_.string());
  }
  prepare_to_write(partial_ / "data.mdb");
  constexpr std::size_t kAddressSpace = std::size_t{1} << 40;
  check_lmdb(mdb_env_create(Into(environment_)), folder_);
  check_lmdb(mdb_env_set_mapsize(environment_.get(), kAddressSpace), folder_);
  check_lmdb(mdb_env_open(environment_.get(), partial_.c_str(), MDB_NOLOCK | MDB_NOSYNC, 0664),
             folder_);
}

LmdbWriter::~LmdbWriter() {
  std::error_code ignored;
  std::filesystem::remove_all(partial_, ignored);
}

void LmdbWriter::put(std::string_view key, std::string_view value) {
  if (!transaction_) {
    check_lmdb(mdb_txn_begin(environment_.get(), nullptr, 0, Into(transaction_)), folder_);
    check_lmdb(mdb_dbi_open(transaction_.get(), nullptr, 0, &database_), folder_);
  }
  MDB_val stored_key = as_lmdb_value(key);
  MDB_val stored_value = as_lmdb_value(value);
  check_lmdb(mdb_put(transaction_.get(), database_, &stored_key, &stored_value, 0), folder_);
  constexpr Index kRecordsPerCommit = 1000;
  if (++records_ % kRecordsPerCommit == 0) commit();
}

void LmdbWriter::commit() {
  if (transaction_) check_lmdb(mdb_txn_commit(transaction_.release()), folder_);
}

void LmdbWriter::finish() {
  commit();
  check_lmdb(mdb_env_sync(environment_.get(), 1), folder_);
  environment_.reset();
  std::filesystem::rename(partial_, folder_);
}

}  // namespace lockstep
