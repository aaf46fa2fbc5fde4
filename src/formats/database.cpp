#include "formats/database.h"

#include "core/error.h"
#include "formats/leveldb.h"
#include "formats/lmdb.h"

namespace lockstep::inline formats {

void check_backend(const std::string& backend) {
  if (backend != "lmdb" && backend != "leveldb")
    fail("a database is lmdb or leveldb, not \"{}\".", backend);
}

std::unique_ptr<Database> open_database(const std::filesystem::path& folder,
                                        const std::string& backend) {
  if ((folder / "").parent_path().extension() == ".partial") {
    fail("{} was left by a conversion that did not finish. Remove it, and convert again.",
         folder.string());
  }
  std::error_code unknown;
  std::string found = backend;
  if (std::filesystem::exists(folder / "CURRENT", unknown)) found = "leveldb";
  if (std::filesystem::exists(folder / "data.mdb", unknown)) found = "lmdb";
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
