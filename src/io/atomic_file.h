// Writing files so that a crash leaves either the old file or the whole of the new one.
#pragma once

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "core/handle.h"
#include "lockstep/shape.h"

namespace lockstep::inline io {

inline constexpr const char* kWriteRemedy = "Make room there, or choose another path.";

// Streams a file of any size into a draft, which gets the file's name in commit(). Until then the
// old file is untouched, and the destructor removes the draft. Once commit() has returned, both the
// contents and the name are on the disk. A pipe or a device cannot be replaced, so it is written to
// directly. Every method throws Error if the disk refuses, after which the file cannot be
// committed.
class AtomicFile {
 public:
  struct Options {
    // Where the draft lies, on the file system of the final path. If empty: PATH.PID.partial.
    std::filesystem::path draft;
    // The advice at the end of an error message. If empty, it follows from the error.
    std::string remedy;
  };

  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(std::filesystem::path path, Options options);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void append(std::string_view bytes);
  // Replaces the first bytes that were appended, for a header that is known only at the end.
  void overwrite_start(std::string_view bytes);
  // The number of bytes appended so far.
  Index size() const { return size_; }

  // Brings the draft to the disk, and ends writing. Files that belong together are all closed
  // before any is committed, so that a full disk replaces none of them.
  void close();
  // Closes the draft if it is still open, and gives it the file's name.
  void commit();

 private:
  void sync();
  void check_errno(bool has_succeeded);
  [[noreturn]] void fail_with(std::error_code error);
  void discard() noexcept;

  std::filesystem::path path_;
  std::filesystem::path draft_;  // Empty for a pipe or a device, and after a commit.
  std::string remedy_;
  Handle<std::FILE*, std::fclose> file_;
  Index size_ = 0;
};

// Renames a file or folder within one file system, and returns once the new name is on the disk.
[[nodiscard]] std::error_code rename_and_sync(const std::filesystem::path& from,
                                              const std::filesystem::path& to);

}  // namespace lockstep::inline io
