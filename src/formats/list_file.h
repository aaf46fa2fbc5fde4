// A text file with an entry on each line, however it was saved.
#pragma once

#include <string>
#include <string_view>

#include "formats/name_list.h"

namespace lockstep::inline formats {

// Blank lines, spaces around an entry, byte-order marks and the kind of line end are ignored.
class ListFile {
 public:
  // `role` is what the file should be, such as "list of images".
  ListFile(std::string path, std::string_view role);

  const std::string& path() const { return path_; }
  Index size() const { return entries_.size(); }
  std::string operator[](Index index) const;
  // The entry with the tabs at its ends, which in a table stand for empty cells.
  std::string untrimmed(Index index) const { return entries_[index]; }
  // Returns an entry's file and line, such as "train.txt:12".
  std::string place(Index index) const;

 private:
  void add(std::string_view entry, Index line);

  std::string path_;
  NameList entries_;
  // The index and the line of each entry that follows blank lines.
  std::vector<std::pair<Index, Index>> jumps_;
};

inline constexpr std::string_view kListPathRemedy =
    "Check the line, and root_folder: without one, paths start from the working directory.";

// The prefix that makes a list's paths absolute. As in Caffe, `root` may end within a file's name.
class ListRoot {
 public:
  explicit ListRoot(const std::string& root);

  std::string operator/(std::string_view path) const;
  // Throws Error if no file starts with the prefix.
  void require_files() const;

 private:
  std::string root_;
  std::string prefix_;
};

}  // namespace lockstep::inline formats
