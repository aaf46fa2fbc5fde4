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

ListFile::ListFile(std::string path, std::string_view role,
                   const std::function<void(std::string_view)>& parse)
    : path_(std::move(path)) {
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
      if (!ends_pair) add(line, number++, parse);
      line.clear();
      before = *end;
      piece = {end + 1, piece.end()};
    }
  });
  add(line, number, parse);
  if (size() == 0) fail("{}:1: the {} is empty.", path_, role);
}

void ListFile::add(std::string_view entry, Index line,
                   const std::function<void(std::string_view)>& parse) {
  if (entry.starts_with(kByteOrderMark)) entry.remove_prefix(kByteOrderMark.size());
  entry = trimmed(entry);
  if (entry.empty()) return;
  if (jumps_.empty() || line - jumps_.back().second != size() - jumps_.back().first)
    jumps_.emplace_back(size(), line);
  entries_.push_back(entry);
  if (!parse || !first_problem_.empty()) return;
  try {
    parse(entry);
  } catch (const Error& error) {
    first_problem_ = fmt::format("{}:{}: {}", path_, line, error.what());
  }
}

std::string ListFile::place(Index index) const {
  const auto [entry, line] =
      *--std::ranges::upper_bound(jumps_, index, {}, &std::pair<Index, Index>::first);
  return fmt::format("{}:{}", path_, line + index - entry);
}

void ListFile::require_well_formed() const {
  if (!first_problem_.empty()) throw Error(first_problem_);
}

int take_last_number(std::string_view& entry, std::string_view form) {
  const std::size_t blank = entry.find_last_of(kBlanks);
  const std::string_view word = entry.substr(blank + 1);
  const std::optional<int> number = to_integer(word);
  if (blank == std::string_view::npos)
    fail("a line must be \"{}\", with spaces or tabs between its parts.", form);
  if (!number) fail("a line must be \"{}\", but \"{}\" is not a whole number.", form, word);
  entry = trimmed(entry.substr(0, blank));
  return *number;
}

ListRoot::ListRoot(const std::string& root)
    : prefix_(std::filesystem::current_path() / root), is_given_(!root.empty()) {
  std::error_code unknown;
  if (std::filesystem::is_directory(prefix_, unknown)) {
    if (!prefix_.ends_with('/')) prefix_ += '/';
    return;
  }
  for (const std::filesystem::path& file :
       std::filesystem::directory_iterator(std::filesystem::path(prefix_).parent_path(), unknown)) {
    if (file.native().starts_with(prefix_)) return;
  }
  fail("there is no root folder {}. {}", root, path_remedy(root));
}

std::string ListRoot::operator/(std::string_view path) const {
  return (is_given_ || !path.starts_with('/') ? prefix_ : "") + std::string(path);
}

}  // namespace lockstep::inline formats
