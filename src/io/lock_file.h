// A claim that ends with its process, however that ends.
#pragma once

#include <cstdio>
#include <string>

#include "core/handle.h"

namespace lockstep::inline io {

class LockFile {
 public:
  // Throws Error, which gives the holder's `owner`, if another holds it. On a file system without
  // locks, it warns and claims nothing.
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
