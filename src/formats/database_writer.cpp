#include "formats/database_writer.h"

#include <leveldb/db.h>
#include <leveldb/write_batch.h>
#include <unistd.h>

#include "core/error.h"
#include "formats/class_list.h"
#include "formats/lmdb.h"
#include "io/file.h"
#include "io/move_aside.h"

namespace lockstep::inline formats {
namespace {

class LmdbEngine final : public DatabaseWriter::Engine {
 public:
  explicit LmdbEngine(std::filesystem::path folder) : folder_(std::move(folder)) {
    check_lmdb(mdb_env_create(OutPointer(environment_)), folder_);
    check_lmdb(mdb_env_open(environment_.get(), folder_.c_str(), MDB_NOLOCK | MDB_NOSYNC, 0664),
               folder_);
  }

  void put(std::string_view key, std::string_view value) override {
    const std::size_t bytes = key.size() + value.size();
    if (pending_bytes_ + bytes > kBytesPerCommit) commit();
    if (!transaction_) begin(std::max(bytes, kBytesPerCommit));
    pending_bytes_ += bytes;
    MDB_val stored_key{key.size(), const_cast<char*>(key.data())};
    MDB_val stored_value{value.size(), const_cast<char*>(value.data())};
    check_lmdb(mdb_put(transaction_.get(), database_, &stored_key, &stored_value, 0), folder_);
    constexpr Index kRecordsPerCommit = 1000;
    if (++records_ % kRecordsPerCommit == 0) commit();
  }

  void flush() override {
    commit();
    check_lmdb(mdb_env_sync(environment_.get(), 1), folder_);
  }

 private:
  static constexpr std::size_t kBytesPerCommit = 32 << 20;

  // The map grows with the file, since clusters limit a job's address space.
  void begin(std::size_t most_bytes) {
    const std::size_t used = std::filesystem::file_size(folder_ / "data.mdb");
    check_lmdb(mdb_env_set_mapsize(environment_.get(), used + 4 * most_bytes), folder_);
    check_lmdb(mdb_txn_begin(environment_.get(), nullptr, 0, OutPointer(transaction_)), folder_);
    check_lmdb(mdb_dbi_open(transaction_.get(), nullptr, 0, &database_), folder_);
  }

  void commit() {
    pending_bytes_ = 0;
    if (transaction_) check_lmdb(mdb_txn_commit(transaction_.release()), folder_);
  }

  std::filesystem::path folder_;
  LmdbEnvironment environment_;
  LmdbTransaction transaction_;
  MDB_dbi database_ = 0;
  Index records_ = 0;
  std::size_t pending_bytes_ = 0;
};

class LevelDbEngine final : public DatabaseWriter::Engine {
 public:
  explicit LevelDbEngine(const std::filesystem::path& folder) {
    leveldb::Options options;
    options.create_if_missing = true;
    check(leveldb::DB::Open(options, folder, OutPointer(database_)));
  }

  void put(std::string_view key, std::string_view value) override {
    check(database_->Put({}, {key.data(), key.size()}, {value.data(), value.size()}));
  }

  void flush() override {
    leveldb::WriteOptions options;
    options.sync = true;
    leveldb::WriteBatch nothing;
    check(database_->Write(options, &nothing));
  }

 private:
  static void check(const leveldb::Status& status) {
    if (!status.ok()) fail("cannot write the database: {}. Check the disk.", status.ToString());
  }

  std::unique_ptr<leveldb::DB> database_;
};

}  // namespace

DatabaseWriter::DatabaseWriter(const std::filesystem::path& folder, const std::string& backend)
    : folder_(folder.has_filename() ? folder : folder.parent_path()),
      partial_(fmt::format("{}.{}.partial", folder_.string(), getpid())) {
  check_backend(backend);
  if (std::filesystem::exists(folder_) || std::filesystem::exists(partial_)) {
    fail("{} exists already. Remove it, or choose another name.", folder_.string());
  }
  prepare_to_write(partial_ / "data");
  try {
    if (backend == "lmdb") engine_ = std::make_unique<LmdbEngine>(partial_);
    if (backend == "leveldb") engine_ = std::make_unique<LevelDbEngine>(partial_);
  } catch (const Error&) {
    discard();
    throw;
  }
}

void DatabaseWriter::discard() noexcept {
  engine_.reset();
  std::error_code ignored;
  std::filesystem::remove_all(partial_, ignored);
}

void DatabaseWriter::put_class_names(const std::vector<std::string>& names) {
  write_database_classes(partial_, names);
}

void DatabaseWriter::finish() {
  engine_->flush();
  engine_.reset();
  move_file(partial_, folder_);
}

}  // namespace lockstep::inline formats
