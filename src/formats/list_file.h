// A text file with an entry on each line, however it was saved.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "formats/name_list.h"

namespace lockstep::inline formats {

// Blank lines, spaces around an entry, byte-order marks and the kind of line end are ignored.
class ListFile {
 public:
  // `role` is what the file should be, such as "list of images". `parse` throws Error for an entry
  // that is malformed.
  ListFile(std::string path, std::string_view role,
           const std::function<void(std::string_view)>& parse = nullptr);

  Index size() const { return entries_.size(); }
  std::string operator[](Index index) const { return entries_[index]; }
  // Returns an entry's file and line, such as "train.txt:12".
  std::string place(Index index) const;

  // Throws Error for the first malformed entry.
  void require_well_formed() const;

 private:
  void add(std::string_view entry, Index line, const std::function<void(std::string_view)>& parse);

  std::string path_;
  NameList entries_;
  // The index and the line of each entry that follows blank lines.
  std::vector<std::pair<Index, Index>> jumps_;
  std::string first_problem_;
};

// Removes the last word from an entry, and returns it as a number. Throws Error, showing the
// expected `form`, unless that word is a whole number and other text precedes it.
int take_last_number(std::string_view& entry, std::string_view form);

// The prefix that makes a list's paths absolute. As in Caffe, `root` may end within a file's name.
class ListRoot {
 public:
  explicit ListRoot(const std::string& root);

  std::string operator/(std::string_view path) const;

 private:
  std::string prefix_;
  bool is_given_;
};

}  // namespace lockstep::inline formats
