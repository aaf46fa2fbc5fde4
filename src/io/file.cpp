#include "io/file.h"

#include <dirent.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "core/handle.h"
#include "core/progress_tracker.h"
#include "core/resource_limits.h"

namespace lockstep::inline io {
namespace {

namespace fs = std::filesystem;
using File = Handle<std::FILE*, std::fclose>;

fs::path temporary_beside(const fs::path& path) {
  return fmt::format("{}.{}.partial", path.string(), getpid());
}

[[noreturn]] void fail_to_write(const fs::path& path, const std::string& reason) {
  std::error_code ignored;
  fs::remove(temporary_beside(path), ignored);
  const bool is_limited = reason == std::strerror(EFBIG) && file_size_limit();
  fail("cannot write {}: {}. {}", path.string(), reason,
       is_limited ? "Raise ulimit -f." : "Make room there, or choose another path.");
}

// Keeps the first fault, and drops all that follows it.
class PieceWriter {
 public:
  // `path` is the name by which the user knows the file.
  PieceWriter(const fs::path& file, const char* mode, const fs::path& path)
      : path_(path), file_(std::fopen(file.c_str(), mode)), fault_(file_ ? 0 : errno) {}

  void append(std::string_view bytes) {
    while (fault_ == 0 && !bytes.empty()) {
      const BlockingScope wait(WaitReason::File, path_.native());
      const std::string_view piece = bytes.substr(0, kSyncedBytes - unsynced_);
      if (std::fwrite(piece.data(), 1, piece.size(), file_.get()) < piece.size()) fault_ = errno;
      bytes.remove_prefix(piece.size());
      unsynced_ += piece.size();
      if (unsynced_ == kSyncedBytes) sync();
    }
  }

  // Returns the first fault as an errno, or 0.
  int sync() {
    unsynced_ = 0;
    // EINVAL is the answer of pipes and terminals.
    if (fault_ == 0 &&
        (std::fflush(file_.get()) != 0 || (fsync(fileno(file_.get())) != 0 && errno != EINVAL)))
      fault_ = errno;
    return fault_;
  }

 private:
  // Syncing this often tells a slow disk from a dead one, and keeps the system's cache small.
  static constexpr std::size_t kSyncedBytes = 16 << 20;

  const fs::path& path_;
  File file_;
  int fault_;
  std::size_t unsynced_ = 0;
};

// Renaming a file onto one of these would destroy it. /dev/stdout may lead to a regular file.
bool is_pipe_or_device(const fs::path& path) {
  std::error_code unknown;
  return fs::is_other(path, unknown) || path.parent_path() == "/dev";
}

}  // namespace

void read_pieces(const fs::path& path, std::string_view role, const PieceSink& take) {
  const BlockingScope for_opening(WaitReason::File, path.native());
  const File file(std::fopen(path.c_str(), "rb"));
  std::array<char, 1 << 16> piece;
  while (file && std::feof(file.get()) == 0) {
    const BlockingScope for_piece(WaitReason::File, path.native());
    const std::size_t bytes = std::fread(piece.data(), 1, piece.size(), file.get());
    if (std::ferror(file.get()) != 0) break;
    take({piece.data(), bytes});
  }
  if (!file || std::ferror(file.get()) != 0) {
    const char* reason = std::strerror(errno);
    fail("cannot read the {} {}: {}. {}", role, path.string(), reason, path_remedy(path));
  }
}

std::string read_file(const fs::path& path, std::string_view role, Index most_bytes) {
  const auto refuse_past_limit = [&](Index bytes) {
    if (bytes <= most_bytes) return;
    fail("{} is too large for the {} ({} MiB at most). Check that it is the right file.",
         path.string(), role, most_bytes >> 20);
  };
  std::error_code unknown;
  const auto size = static_cast<Index>(fs::file_size(path, unknown));
  refuse_past_limit(size);
  std::string contents;
  if (!unknown) contents.reserve(size);
  read_pieces(path, role,
              [&](std::string_view piece) { refuse_past_limit(std::ssize(contents += piece)); });
  return contents;
}

std::uint32_t extend_checksum(std::uint32_t checksum, std::string_view bytes) {
  if (bytes.empty()) return checksum;
  return crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::uint32_t file_checksum(const fs::path& path, std::string_view role) {
  std::uint32_t checksum = 0;
  read_pieces(path, role,
              [&](std::string_view piece) { checksum = extend_checksum(checksum, piece); });
  return checksum;
}

std::string read_file_part(const fs::path& path, FilePart part) {
  constexpr Index kPieceBytes = 16 << 20;
  const BlockingScope for_opening(WaitReason::File, path.native());
  const File file(std::fopen(path.c_str(), "rb"));
  std::string contents(part.bytes, '\0');
  for (Index done = 0; done < part.bytes;) {
    const BlockingScope for_piece(WaitReason::File, path.native());
    const Index wanted = std::min(part.bytes - done, kPieceBytes);
    const Index got =
        file ? pread(fileno(file.get()), &contents[done], wanted, part.offset + done) : -1;
    if (got <= 0) {
      const char* reason = got < 0 ? std::strerror(errno) : "it is cut short";
      fail("cannot read {}: {}. Check that it is there, and whole.", path.string(), reason);
    }
    done += got;
  }
  return contents;
}

void write_file(const fs::path& path, std::string_view contents) {
  write_pieces(path, [&](const PieceSink& sink) { sink(contents); });
}

void write_pieces(const fs::path& path, const std::function<void(const PieceSink&)>& produce) {
  survive_file_size_limit();
  const BlockingScope wait(WaitReason::File, path.native());
  const bool is_in_place = is_pipe_or_device(path);
  const fs::path temporary = temporary_beside(path);
  PieceWriter writer(is_in_place ? path : temporary, is_in_place ? "ab" : "wb", path);
  try {
    produce([&](std::string_view piece) { writer.append(piece); });
  } catch (...) {
    std::remove(temporary.c_str());
    throw;
  }
  if (const int fault = writer.sync(); fault != 0) fail_to_write(path, std::strerror(fault));
  if (is_in_place) return;
  if (std::rename(temporary.c_str(), path.c_str()) != 0) fail_to_write(path, std::strerror(errno));
  // The new name is on the disk only once its folder is.
  const Handle<DIR*, closedir> folder(opendir(fs::absolute(path).parent_path().c_str()));
  if (folder) fsync(dirfd(folder.get()));
}

void prepare_to_write(const fs::path& path) {
  const BlockingScope wait(WaitReason::File, path.native());
  if (is_pipe_or_device(path)) return;
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  if (error) fail_to_write(path, error.message());
  const File probe(std::fopen(temporary_beside(path).c_str(), "wb"));
  if (!probe) fail_to_write(path, std::strerror(errno));
  fs::remove(temporary_beside(path), error);
}

std::optional<Index> free_disk_bytes(const fs::path& path) {
  const BlockingScope wait(WaitReason::File, path.native());
  std::error_code error;
  fs::path folder = fs::absolute(path, error).parent_path();
  while (folder.has_relative_path() && !fs::exists(folder, error)) folder = folder.parent_path();
  const fs::space_info space = fs::space(folder, error);
  // File systems in front of an object store give a capacity of 0, or one past all numbers.
  if (error || space.capacity == 0 || !std::in_range<Index>(space.available)) return std::nullopt;
  return static_cast<Index>(space.available);
}

std::string path_remedy(const fs::path& path) {
  if (path.is_absolute()) return "Check the path.";
  return fmt::format("Check the path, which is relative to the working directory, {}.",
                     fs::current_path().string());
}

}  // namespace lockstep::inline io
