#include "formats/list_file.h"

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "core/text.h"
#include "formats/file_type.h"
#include "formats/text_file.h"
#include "io/file.h"

namespace lockstep::inline formats {
namespace {

constexpr std::size_t kLongestLine = 1 << 16;

}  // namespace

ListFile::ListFile(std::string path, std::string_view role) : path_(std::move(path)) {
  std::string line;
  Index number = 1;
  char before = '\0';
  read_pieces(path_, role, [&](std::string_view piece) {
    if (before == '\0' && (!is_text(piece) || is_lfs_pointer(piece)))
      fail_wrong_file_type(path_, role, piece);
    while (!piece.empty()) {
      const auto end = std::ranges::find_if(piece, [](char c) { return c == '\n' || c == '\r'; });
      line.append(piece.begin(), end);
      if (line.size() > kLongestLine)
        fail("{}:{}: the line is longer than {} bytes.", path_, number, kLongestLine);
      if (end == piece.end()) break;
      const bool ends_pair = *end == '\n' && before == '\r' && line.empty();
      if (!ends_pair) add(line, number++);
      line.clear();
      before = *end;
      piece = {end + 1, piece.end()};
    }
  });
  add(line, number);
  if (size() == 0) fail("{}:1: the {} is empty.", path_, role);
}

void ListFile::add(std::string_view entry, Index line) {
  if (entry.starts_with(kByteOrderMark)) entry.remove_prefix(kByteOrderMark.size());
  if (trimmed(entry).empty()) return;
  if (jumps_.empty() || line - jumps_.back().second != size() - jumps_.back().first)
    jumps_.emplace_back(size(), line);
  entries_.push_back(entry);
}

std::string ListFile::operator[](Index index) const {
  return std::string(trimmed(entries_[index]));
}

std::string ListFile::place(Index index) const {
  const auto [entry, line] =
      *--std::ranges::upper_bound(jumps_, index, {}, &std::pair<Index, Index>::first);
  return fmt::format("{}:{}", path_, line + index - entry);
}

ListRoot::ListRoot(const std::string& root)
    : root_(root), prefix_(std::filesystem::current_path() / root) {
  std::error_code unknown;
  if (std::filesystem::is_directory(prefix_, unknown) && !prefix_.ends_with('/')) prefix_ += '/';
}

void ListRoot::require_files() const {
  std::error_code unknown;
  if (std::filesystem::is_directory(prefix_, unknown)) return;
  for (const std::filesystem::path& file :
       std::filesystem::directory_iterator(std::filesystem::path(prefix_).parent_path(), unknown)) {
    if (file.native().starts_with(prefix_)) return;
  }
  fail("there is no root folder {}. {}", root_, path_remedy(root_));
}

std::string ListRoot::operator/(std::string_view path) const {
  return (!root_.empty() || !path.starts_with('/') ? prefix_ : "") + std::string(path);
}

}  // namespace lockstep::inline formats
