#include "io/random_access_file.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "core/progress_tracker.h"

namespace lockstep::inline io {

RandomAccessFile::RandomAccessFile(std::filesystem::path path) : path_(std::move(path)) {
  const BlockingScope wait(WaitReason::File, path_.native());
  file_.reset(std::fopen(path_.c_str(), "rb"));
  if (!file_) fail_to_read(std::strerror(errno));
}

void RandomAccessFile::read(Index offset, std::span<char> bytes) const {
  constexpr Index kPieceBytes = 16 << 20;
  for (Index got = 0; !bytes.empty(); offset += got, bytes = bytes.subspan(got)) {
    const BlockingScope wait(WaitReason::File, path_.native());
    got =
        pread(fileno(file_.get()), bytes.data(), std::min(std::ssize(bytes), kPieceBytes), offset);
    if (got <= 0) fail_to_read(got < 0 ? std::strerror(errno) : "it is cut short");
  }
}

void RandomAccessFile::fail_to_read(const char* reason) const {
  fail("cannot read {}: {}. Check that it is there, and whole.", path_.string(), reason);
}

}  // namespace lockstep::inline io
