// The kinds of list that name a data set's files, and what one entry of each holds.
#pragma once

#include <string>
#include <string_view>

#include "formats/csv.h"

namespace lockstep::inline data {

enum class ListKind {
  Images,      // "path label"
  ImagePairs,  // "image label_image"
  Clips,       // "folder frames label"
  Hdf5Files,   // "path"
};

// A line of a plain list or a row of a table, as text.
struct ListEntry {
  std::string path;
  std::string frames;
  Cells labels;
};

// Splits a line of a plain list, whose paths may have spaces. A line of images may lack labels.
// Throws Error for a malformed line.
ListEntry split_list_line(std::string_view line, ListKind kind);

// Throws Error unless the entry's number of frames is a whole number.
Index frame_count(const ListEntry& entry);

}  // namespace lockstep::inline data
