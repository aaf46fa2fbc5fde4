// A text file with an entry on each line, however it was saved.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "formats/name_list.h"

namespace lockstep::inline formats {

// Blank lines, blanks around an entry, byte-order marks and the kind of line end do not count.
class ListFile {
 public:
  // `role` is what the file should be, such as "list of images". `parse` throws Error for an entry
  // that is malformed.
  ListFile(std::string path, std::string_view role,
           const std::function<void(std::string_view)>& parse = nullptr);

  Index size() const { return entries_.size(); }
  std::string operator[](Index index) const { return entries_[index]; }
  // "train.txt:12".
  std::string place(Index index) const;

  // Throws Error for the first malformed entry.
  void require_well_formed() const;

 private:
  void add(std::string_view entry, Index line, const std::function<void(std::string_view)>& parse);

  std::string path_;
  NameList entries_;
  std::vector<std::pair<Index, Index>> jumps_;  // An entry that follows blank lines, and its line.
  std::string first_problem_;
};

// Takes the last word off an entry. Throws Error, which shows the `form` of an entry, unless that
// is a whole number and something stands before it.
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
