#include "predictor/draft_file.h"

#include <unistd.h>

#include <cstring>

#include "core/error.h"
#include "core/progress_tracker.h"
#include "distributed/process_group.h"

namespace lockstep::predictor {

DraftFile::DraftFile(std::filesystem::path path, const std::filesystem::path& drafts)
    : path_(std::move(path)),
      draft_(drafts / fmt::format("{}.{}.{}", path_.filename().string(), host_name(), getpid())) {
  const BlockingScope wait(WaitReason::File, path_.native());
  file_.reset(std::fopen(draft_.c_str(), "wbe"));
  check(file_ != nullptr);
}

void DraftFile::check(bool has_worked) const {
  if (has_worked) return;
  const char* const reason = std::strerror(errno);
  fail("cannot write {}: {}. Make room there, and run the same command again.", path_.string(),
       reason);
}

void DraftFile::append(std::string_view bytes) {
  if (bytes.empty()) return;
  const BlockingScope wait(WaitReason::File, path_.native());
  check(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
  bytes_ += std::ssize(bytes);
}

Index DraftFile::close(std::string_view start) {
  const BlockingScope wait(WaitReason::File, path_.native());
  const Index size = bytes_;
  check(std::fseek(file_.get(), 0, SEEK_SET) == 0);
  append(start);
  check(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0 &&
        std::fclose(file_.release()) == 0);
  return size;
}

void DraftFile::publish() {
  if (file_) close();
  const BlockingScope wait(WaitReason::File, path_.native());
  check(std::rename(draft_.c_str(), path_.c_str()) == 0);
}

}  // namespace lockstep::predictor
