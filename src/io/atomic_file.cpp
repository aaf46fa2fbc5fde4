#include "io/atomic_file.h"

#include <dirent.h>
#include <unistd.h>

#include <cerrno>

#include "core/error.h"
#include "core/progress_tracker.h"
#include "core/resource_limits.h"
#include "io/file.h"

namespace lockstep::inline io {
namespace {

namespace fs = std::filesystem;

// Syncing this often tells a slow disk from a dead one, and keeps the system's cache small.
constexpr Index kBytesPerSync = 16 << 20;

// Brings the names in a folder to the disk. Does nothing for a path that is not a folder.
void sync_folder(const fs::path& path) {
  const Handle<DIR*, closedir> folder(opendir(path.c_str()));
  if (folder) fsync(dirfd(folder.get()));
}

}  // namespace

AtomicFile::AtomicFile(fs::path path) : AtomicFile(std::move(path), Options()) {}

AtomicFile::AtomicFile(fs::path path, Options options)
    : path_(std::move(path)), draft_(std::move(options.draft)), remedy_(std::move(options.remedy)) {
  survive_file_size_limit();
  const BlockingScope wait(WaitReason::File, path_.native());
  if (draft_.empty() && !is_pipe_or_device(path_))
    draft_ = fmt::format("{}.{}.partial", path_.string(), getpid());
  file_.reset(draft_.empty() ? std::fopen(path_.c_str(), "abe")
                             : std::fopen(draft_.c_str(), "wbe"));
  check_errno(file_ != nullptr);
}

AtomicFile::~AtomicFile() { discard(); }

void AtomicFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const BlockingScope wait(WaitReason::File, path_.native());
    const std::string_view piece = bytes.substr(0, kBytesPerSync - size_ % kBytesPerSync);
    check_errno(std::fwrite(piece.data(), 1, piece.size(), file_.get()) == piece.size());
    bytes.remove_prefix(piece.size());
    size_ += std::ssize(piece);
    if (size_ % kBytesPerSync == 0) sync();
  }
}

void AtomicFile::overwrite_start(std::string_view bytes) {
  const BlockingScope wait(WaitReason::File, path_.native());
  check_errno(std::fseek(file_.get(), 0, SEEK_SET) == 0 &&
              std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size() &&
              std::fseek(file_.get(), 0, SEEK_END) == 0);
}

void AtomicFile::close() {
  const BlockingScope wait(WaitReason::File, path_.native());
  sync();
  check_errno(std::fclose(file_.release()) == 0);
}

void AtomicFile::commit() {
  if (file_) close();
  if (draft_.empty()) return;
  if (const std::error_code error = rename_and_sync(draft_, path_)) fail_with(error);
  draft_.clear();
}

// Pipes and terminals answer fsync with EINVAL.
void AtomicFile::sync() {
  check_errno(std::fflush(file_.get()) == 0 &&
              (fsync(fileno(file_.get())) == 0 || errno == EINVAL));
}

void AtomicFile::check_errno(bool has_succeeded) {
  if (!has_succeeded) fail_with({errno, std::generic_category()});
}

// Removing the draft makes a later commit fail, and frees the room that it took.
void AtomicFile::fail_with(std::error_code error) {
  discard();
  const bool is_limited = error == std::errc::file_too_large && file_size_limit();
  const std::string usual = is_limited ? "Raise ulimit -f." : kWriteRemedy;
  fail("cannot write {}: {}. {}", path_.string(), error.message(),
       remedy_.empty() ? usual : remedy_);
}

void AtomicFile::discard() noexcept {
  if (!draft_.empty()) std::remove(draft_.c_str());
}

std::error_code rename_and_sync(const fs::path& from, const fs::path& to) {
  const BlockingScope wait(WaitReason::File, to.native());
  sync_folder(from);
  if (std::rename(from.c_str(), to.c_str()) != 0) return {errno, std::generic_category()};
  sync_folder(fs::absolute(to).parent_path());
  return {};
}

}  // namespace lockstep::inline io
