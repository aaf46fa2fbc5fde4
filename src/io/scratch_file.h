// A temporary file without a name, whose space is freed however the process ends.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "core/handle.h"
#include "io/file.h"

namespace lockstep::inline io {

// It lies in TMPDIR. Any thread may read it once the last piece has been appended.
class ScratchFile {
 public:
  ScratchFile();

  void append(std::string_view bytes);
  std::string read(FilePart part) const;

 private:
  [[noreturn]] void fail_to_write() const;

  std::string folder_;
  Handle<std::FILE*, std::fclose> file_;
};

// TMPDIR, or else /tmp.
std::string temporary_folder();

}  // namespace lockstep::inline io
