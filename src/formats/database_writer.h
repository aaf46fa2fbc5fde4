// Writing a new database of records. It gets its name only when it is complete.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/handle.h"

namespace lockstep::inline formats {

class DatabaseWriter {
 public:
  class Engine : public AbstractBase {
   public:
    virtual void put(std::string_view key, std::string_view value) = 0;
    // Brings all records to the disk.
    virtual void flush() = 0;
  };

  // `backend` is "lmdb" or "leveldb". Throws Error if the folder exists.
  explicit DatabaseWriter(const std::filesystem::path& folder, const std::string& backend = "lmdb");
  DatabaseWriter(const DatabaseWriter&) = delete;
  DatabaseWriter& operator=(const DatabaseWriter&) = delete;
  ~DatabaseWriter() { discard(); }

  void put(std::string_view key, std::string_view value) { engine_->put(key, value); }
  void put_class_names(const std::vector<std::string>& names);
  void finish();

 private:
  void discard() noexcept;

  std::filesystem::path folder_;
  std::filesystem::path partial_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace lockstep::inline formats
