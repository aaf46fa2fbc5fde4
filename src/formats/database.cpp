#include "formats/database.h"

#include "core/error.h"
#include "formats/leveldb.h"
#include "formats/lmdb.h"
#include "formats/lmdb_pages.h"

namespace lockstep::inline formats {

void check_backend(const std::string& backend) {
  if (backend != "lmdb" && backend != "leveldb")
    fail("a database is lmdb or leveldb, not \"{}\".", backend);
}

std::optional<std::string> stored_backend(const std::filesystem::path& path) {
  std::error_code unknown;
  if (exists(path / "data.mdb", unknown) || is_lmdb_file(path)) return "lmdb";
  if (exists(path / "CURRENT", unknown)) return "leveldb";
  return std::nullopt;
}

std::unique_ptr<Database> open_database(const std::filesystem::path& folder,
                                        const std::string& backend) {
  if ((folder / "").parent_path().extension() == ".partial") {
    fail("{} was left by a conversion that did not finish. Remove it, and convert again.",
         folder.string());
  }
  const std::string found = stored_backend(folder).value_or(backend);
  if (!backend.empty()) check_backend(backend);
  if (!backend.empty() && backend != found) {
    fail("the backend of {} is {}, not {}. Correct the setting, or leave it out.", folder.string(),
         found, backend);
  }
  auto database = found == "leveldb" ? open_leveldb(folder) : std::make_unique<LmdbReader>(folder);
  if (database->size() == 0) fail("the database {} is empty. Make it again.", folder.string());
  return database;
}

}  // namespace lockstep::inline formats
