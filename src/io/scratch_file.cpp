#include "io/scratch_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "core/error.h"
#include "core/progress_tracker.h"

namespace lockstep::inline io {

ScratchFile::ScratchFile() : folder_(temporary_folder()) {
  std::string name = folder_ + "/lockstep-XXXXXX";
  const int descriptor = mkstemp(name.data());
  if (descriptor < 0) fail_to_write();
  unlink(name.c_str());
  file_.reset(fdopen(descriptor, "wb"));
  if (!file_) fail_to_write();
}

void ScratchFile::append(std::string_view bytes) {
  const BlockingScope wait(WaitReason::File, folder_);
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size() ||
      std::fflush(file_.get()) != 0)
    fail_to_write();
}

std::string ScratchFile::read(FilePart part) const {
  return read_file_part(fmt::format("/proc/self/fd/{}", fileno(file_.get())), part);
}

void ScratchFile::fail_to_write() const {
  fail("cannot write a temporary file in {}: {}. Set TMPDIR to another folder.", folder_,
       std::strerror(errno));
}

std::string temporary_folder() {
  const char* const folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

}  // namespace lockstep::inline io
