#include "formats/leveldb.h"

#include <leveldb/db.h>
#include <leveldb/env.h>

#include <cstdlib>
#include <cstring>
#include <thread>

#include "core/error.h"
#include "formats/name_list.h"
#include "io/file.h"
#include "io/scratch_file.h"

namespace lockstep::inline formats {
namespace {

namespace fs = std::filesystem;

// A temporary folder with links to the tables, which never change, and copies of the small files.
class PrivateView {
 public:
  PrivateView() {
    path_ = temporary_folder() + "/lockstep-leveldb-XXXXXX";
    if (mkdtemp(path_.data()) == nullptr)
      fail("cannot make {}: {}. Set TMPDIR to another folder.", path_, std::strerror(errno));
  }
  PrivateView(const PrivateView&) = delete;
  PrivateView& operator=(const PrivateView&) = delete;
  ~PrivateView() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

  void add(const fs::path& file) const {
    const fs::path twin = path_ / file.filename();
    const std::string name = file.filename();
    if (name.ends_with(".ldb") || name.ends_with(".sst")) {
      fs::create_symlink(fs::absolute(file), twin);
    } else if (name.ends_with(".log") || name.starts_with("MANIFEST") || name == "CURRENT") {
      fs::copy_file(file, twin);
    }
  }

 private:
  std::string path_;
};

// Stops the library's background compaction, which would copy the tables.
class NoCompaction final : public leveldb::EnvWrapper {
 public:
  NoCompaction() : EnvWrapper(Default()) {}

  leveldb::Status NewWritableFile(const std::string& path, leveldb::WritableFile** file) override {
    if (std::this_thread::get_id() == opener_) return target()->NewWritableFile(path, file);
    *file = nullptr;
    return leveldb::Status::NotSupported("the database is only read");
  }

 private:
  std::thread::id opener_ = std::this_thread::get_id();
};

class LevelDbReader final : public Database {
 public:
  explicit LevelDbReader(fs::path folder) : folder_(std::move(folder)) {
    try {
      for (const fs::path& file : fs::directory_iterator(folder_)) view_.add(file);
    } catch (const fs::filesystem_error& error) {
      fail("cannot read the database {}: {}. {}", folder_.string(), error.code().message(),
           path_remedy(folder_));
    }
    leveldb::Options options;
    options.paranoid_checks = true;  // Otherwise the library silently drops damaged records.
    options.max_open_files = 200;
    options.env = &files_;
    check(leveldb::DB::Open(options, view_.path(), OutPointer(database_)));
    const std::unique_ptr<leveldb::Iterator> cursor(database_->NewIterator(checked_reading()));
    for (cursor->SeekToFirst(); cursor->Valid(); cursor->Next())
      keys_.push_back({cursor->key().data(), cursor->key().size()});
    check(cursor->status());
  }

  Index size() const override { return keys_.size(); }

  std::string_view record(Index index, std::string& room) const override {
    check(database_->Get(checked_reading(), keys_[index], &room));
    return room;
  }

 private:
  static leveldb::ReadOptions checked_reading() {
    leveldb::ReadOptions options;
    options.verify_checksums = true;
    return options;
  }

  void check(const leveldb::Status& status) const {
    if (status.ok()) return;
    fail("cannot read the database {}: {}. Copy or make it again.", folder_.string(),
         status.ToString());
  }

  fs::path folder_;
  PrivateView view_;
  NoCompaction files_;
  std::unique_ptr<leveldb::DB> database_;
  NameList keys_;
};

}  // namespace

std::unique_ptr<Database> open_leveldb(const fs::path& folder) {
  return std::make_unique<LevelDbReader>(folder);
}

}  // namespace lockstep::inline formats
