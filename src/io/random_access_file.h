// A file that stays open while parts of it are read.
#pragma once

#include <cstdio>
#include <filesystem>
#include <span>

#include "core/handle.h"
#include "lockstep/shape.h"

namespace lockstep::inline io {

class RandomAccessFile {
 public:
  explicit RandomAccessFile(std::filesystem::path path);

  // Fills `bytes` from this offset on, from any thread. Throws Error if the file ends before that.
  void read(Index offset, std::span<char> bytes) const;

 private:
  [[noreturn]] void fail_to_read(const char* reason) const;

  std::filesystem::path path_;
  Handle<std::FILE*, std::fclose> file_;
};

}  // namespace lockstep::inline io
