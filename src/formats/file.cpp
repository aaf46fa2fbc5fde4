#include "formats/file.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "core/error.h"
#include "core/handle.h"
#include "formats/mix_up.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using File = Handle<std::FILE*, std::fclose>;

fs::path temporary_beside(const fs::path& path) {
  return fmt::format("{}.{}.partial", path.string(), getpid());
}

[[noreturn]] void fail_to_write(const fs::path& path, const std::string& reason) {
  std::error_code ignored;
  fs::remove(temporary_beside(path), ignored);
  fail("cannot write {}: {}. Make room there, or choose another path.", path.string(), reason);
}

}  // namespace

std::string read_file(const fs::path& path, std::string_view role, Index most_bytes) {
  const auto refuse_size = [&] {
    fail("{} is larger than a {} can be ({} MiB). Check that it is the right file.", path.string(),
         role, most_bytes >> 20);
  };
  std::error_code unknown;
  const auto size = static_cast<Index>(fs::file_size(path, unknown));
  if (size > most_bytes) refuse_size();

  const File file(std::fopen(path.c_str(), "rb"));
  std::string contents;
  if (!unknown) contents.reserve(size);
  std::array<char, 1 << 16> piece;
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    contents.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file.get()));
    if (std::ssize(contents) > most_bytes) refuse_size();
  }
  if (!file || std::ferror(file.get()) != 0) {
    const char* reason = std::strerror(errno);
    fail("cannot read the {} {}: {}. {}", role, path.string(), reason, path_remedy(path));
  }
  return contents;
}

std::string read_text_file(const std::string& path, std::string_view role) {
  constexpr Index kLargestText = 32 << 20;
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string text = read_file(path, role, kLargestText);
  if (text.empty() || !is_text(text) || is_lfs_pointer(text)) fail_mixed_up(path, role, text);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

void write_file(const fs::path& path, std::string_view contents) {
  const fs::path temporary = temporary_beside(path);
  const File file(std::fopen(temporary.c_str(), "wb"));
  const bool written =
      file && std::fwrite(contents.data(), 1, contents.size(), file.get()) == contents.size() &&
      std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
      std::rename(temporary.c_str(), path.c_str()) == 0;
  if (!written) fail_to_write(path, std::strerror(errno));
}

void prepare_to_write(const fs::path& path) {
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  if (error) fail_to_write(path, error.message());
  const File probe(std::fopen(temporary_beside(path).c_str(), "wb"));
  if (!probe) fail_to_write(path, std::strerror(errno));
  fs::remove(temporary_beside(path), error);
}

std::string path_remedy(const fs::path& path) {
  if (path.is_absolute()) return "Check the path.";
  return fmt::format("Check the path, which is relative to the working directory, {}.",
                     fs::current_path().string());
}

}  // namespace lockstep
