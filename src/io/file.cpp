#include "io/file.h"

#include <zlib.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "core/handle.h"
#include "core/progress_tracker.h"
#include "io/atomic_file.h"
#include "io/random_access_file.h"

namespace lockstep::inline io {
namespace {

namespace fs = std::filesystem;
using File = Handle<std::FILE*, std::fclose>;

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

std::string checksum_text(std::uint32_t checksum) { return fmt::format("{:08x}", checksum); }

std::string read_file_part(const fs::path& path, FilePart part) {
  std::string contents(part.bytes, '\0');
  RandomAccessFile(path).read(part.offset, contents);
  return contents;
}

void write_file(const fs::path& path, std::string_view contents) {
  AtomicFile file(path);
  file.append(contents);
  file.commit();
}

void prepare_to_write(const fs::path& path) {
  const BlockingScope wait(WaitReason::File, path.native());
  if (is_pipe_or_device(path)) return;
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  if (error) fail("cannot write {}: {}. {}", path.string(), error.message(), kWriteRemedy);
  const AtomicFile never_committed(path);
}

// /dev/stdout counts even where it leads to a regular file.
bool is_pipe_or_device(const fs::path& path) {
  std::error_code unknown;
  return fs::is_other(path, unknown) || path.parent_path() == "/dev";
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
