#include "data/lists/list_entry.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "data/image_names.h"

namespace lockstep::inline data {
namespace {

bool is_number(std::string_view word) { return cell_number(word).has_value(); }

// Removes the last word from `text`, and returns it. Empty if there is only one word.
std::string_view take_last_word(std::string_view& text) {
  const std::size_t blank = text.find_last_of(kBlanks);
  if (blank == std::string_view::npos) return {};
  const std::string_view word = text.substr(blank + 1);
  text = trimmed(text.substr(0, blank));
  return word;
}

// `text` starts with the blanks after the path. Spaces separate numbers, but a class's name may
// have them. A name that starts with a number needs a tab before it.
Cells split_labels(std::string_view text) {
  const bool follows_tab = text.starts_with('\t');
  text = trimmed(text);
  if (text.find_first_of(kBlanks) == std::string_view::npos) return {std::string(text)};
  Cells words = split_at_spaces(text);
  const bool are_numbers =
      follows_tab ? std::ranges::all_of(words, is_number) : is_number(words[0]);
  return are_numbers ? words : split_at(text, '\t');
}

// The path ends with the last word that has an image's extension. Without such a word, only a
// number at the line's end is a label.
ListEntry split_image_line(std::string_view line) {
  if (has_image_extension(line)) return {std::string(line)};
  for (std::string_view path = line; !take_last_word(path).empty();) {
    if (has_image_extension(path))
      return {.path = std::string(path), .labels = split_labels(line.substr(path.size()))};
  }
  std::string_view path = line;
  const std::string_view label = take_last_word(path);
  if (!is_number(label)) return {std::string(line)};
  return {.path = std::string(path), .labels = {std::string(label)}};
}

// A tab separates the two paths. Without a tab, the space after an image's extension does.
ListEntry split_image_pair(std::string_view line) {
  const std::string_view blanks = line.find('\t') != std::string_view::npos ? "\t" : " ";
  std::vector<std::size_t> gaps;
  for (std::size_t i = line.find(blanks); i != std::string_view::npos;
       i = line.find(blanks, line.find_first_not_of(kBlanks, i)))
    gaps.push_back(i);
  if (gaps.size() > 1)
    std::erase_if(gaps, [&](std::size_t gap) { return !has_image_extension(line.substr(0, gap)); });
  if (gaps.size() != 1)
    fail("a line must be \"image label_image\". If paths have spaces, put a tab between the two.");
  return {.path = std::string(trimmed(line.substr(0, gaps[0]))),
          .labels = {std::string(trimmed(line.substr(gaps[0])))}};
}

ListEntry split_clip_line(std::string_view line) {
  const std::string_view label = take_last_word(line);
  const std::string_view frames = take_last_word(line);
  if (!is_number(frames))
    fail("a line must be \"folder frames label\", with spaces or tabs between its parts.");
  return {std::string(line), std::string(frames), {std::string(label)}};
}

}  // namespace

ListEntry split_list_line(std::string_view line, ListKind kind) {
  switch (kind) {
    case ListKind::Images: return split_image_line(line);
    case ListKind::ImagePairs: return split_image_pair(line);
    case ListKind::Clips: return split_clip_line(line);
    case ListKind::Hdf5Files: break;
  }
  return {std::string(line)};
}

Index frame_count(const ListEntry& entry) {
  if (const std::optional<int> count = cell_integer(entry.frames)) return *count;
  fail("the number of frames must be a whole number, but is \"{}\".", entry.frames);
}

}  // namespace lockstep::inline data
