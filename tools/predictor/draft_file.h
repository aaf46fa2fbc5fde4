// A file of any size that is written elsewhere, and gets its name only once it is on the disk.
#pragma once

#include <cstdio>
#include <filesystem>
#include <string_view>

#include "core/handle.h"
#include "lockstep/shape.h"

namespace lockstep::predictor {

// Each call throws Error if the disk refuses.
class DraftFile {
 public:
  // The folder `drafts` is on the file system of `path`.
  DraftFile(std::filesystem::path path, const std::filesystem::path& drafts);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile() { std::remove(draft_.c_str()); }

  void append(std::string_view bytes);
  // Writes `start` over the first bytes, brings all to the disk, and returns the size.
  Index close(std::string_view start = {});
  // Closes it, if need be.
  void publish();

 private:
  void check(bool has_worked) const;

  std::filesystem::path path_;
  std::filesystem::path draft_;
  Handle<std::FILE*, std::fclose> file_;
  Index bytes_ = 0;
};

}  // namespace lockstep::predictor
