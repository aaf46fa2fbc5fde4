#include "formats/lmdb.h"

#include <climits>

#include "core/error.h"
#include "formats/lmdb_pages.h"
#include "io/file.h"

namespace lockstep::inline formats {

void check_lmdb(int status, const std::filesystem::path& folder) {
  if (status != MDB_SUCCESS) {
    fail("cannot use the database {}: {}. Check the disk and its permissions, or make it again.",
         folder.string(), mdb_strerror(status));
  }
}

LmdbReader::LmdbReader(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path file = is_regular_file(path, error) ? path : path / "data.mdb";
  const auto bytes = file_size(file, error);
  if (error)
    fail("cannot read the database {}: {}. {}", file.string(), error.message(), path_remedy(path));
  const auto check = [&](int status) { check_lmdb(status, path); };
  check(bytes == 0 ? MDB_INVALID : mdb_env_create(OutPointer(environment_)));
  const bool has_checked_pages = check_lmdb_pages(file);
  // Without this, the library aborts on a damaged page.
  check(mdb_env_set_assert(environment_.get(), [](MDB_env* environment, const char* /*text*/) {
    const char* opened = "";
    mdb_env_get_path(environment, &opened);
    check_lmdb(MDB_CORRUPTED, opened);
  }));
  check(mdb_env_set_mapsize(environment_.get(), bytes));
  check(mdb_env_open(environment_.get(), file.c_str(),
                     MDB_NOSUBDIR | MDB_RDONLY | MDB_NOLOCK | MDB_NOTLS, 0));

  // A file of another format is safe to map only if it has every page.
  MDB_envinfo extent;
  MDB_stat pages;
  check(mdb_env_info(environment_.get(), &extent));
  check(mdb_env_stat(environment_.get(), &pages));
  if (!has_checked_pages && extent.me_last_pgno >= bytes / pages.ms_psize) {
    fail("the database {} is cut short. Copy or make it again.", path.string());
  }

  MDB_dbi database = 0;
  Handle<MDB_cursor*, mdb_cursor_close> cursor;
  check(mdb_txn_begin(environment_.get(), nullptr, MDB_RDONLY, OutPointer(transaction_)));
  check(mdb_dbi_open(transaction_.get(), nullptr, 0, &database));
  check(mdb_cursor_open(transaction_.get(), database, OutPointer(cursor)));
  MDB_val key;
  MDB_val value;
  int status = MDB_SUCCESS;
  while ((status = mdb_cursor_get(cursor.get(), &key, &value, MDB_NEXT)) == MDB_SUCCESS) {
    if (records_.size() == pages.ms_entries ||
        value.mv_size > std::min<std::size_t>(bytes, INT_MAX))
      break;
    records_.emplace_back(static_cast<const char*>(value.mv_data), value.mv_size);
  }
  if (status != MDB_NOTFOUND || records_.size() != pages.ms_entries) check(MDB_CORRUPTED);
}

}  // namespace lockstep::inline formats
