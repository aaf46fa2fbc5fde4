// A lock on a path, which the system releases when its process ends, even if that is killed.
#pragma once

#include <cstdio>
#include <string>

#include "core/handle.h"

namespace lockstep::inline io {

class LockFile {
 public:
  // Writes `owner` into the file. If another process holds the lock, throws an Error that quotes
  // its owner. On a file system without locks, it warns and locks nothing.
  LockFile(std::string path, const std::string& owner);
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile() {
    if (is_held()) std::remove(path_.c_str());
  }

  // False once the file has been removed.
  bool is_held() const;

 private:
  bool try_to_lock();

  std::string path_;
  Handle<std::FILE*, std::fclose> file_;
};

}  // namespace lockstep::inline io
