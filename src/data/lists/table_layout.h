// Tells a table from a plain list, and finds its separator, its header and its columns.
//
// The evidence is which way of splitting the file's first rows gives cells that name files.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "data/lists/list_entry.h"

namespace lockstep::inline data {

// Where the relative paths of a table start: from the root folder if the file is there, and
// otherwise from the table's own folder. Without a root folder, the working directory is tried
// last.
class TableRoot {
 public:
  TableRoot(const std::string& table, const std::string& root);

  // If the file is nowhere, returns the first place that was tried.
  std::string operator/(std::string path) const;
  // Throws Error if `path` names one file in the root folder, and another in the table's.
  void require_one_place(const std::string& path) const;

 private:
  std::vector<std::string> folders_;
};

// The user's choice of columns, each by its name or by its number from 1. Empty means the default.
struct ColumnChoice {
  // Whether any name must be that of a column.
  bool is_required() const;

  std::string path;
  std::vector<std::string> labels;
  std::string frames;
  // Names that were chosen for another table, and that this one need not have.
  std::set<std::string> optional_names;
};

struct TableLayout {
  // Picks a row's cells. Throws Error if it has more than the table has columns.
  ListEntry entry_of(Cells row) const;
  // The column's name in quotes or, if it has none, its number.
  std::string column_name(std::size_t column) const;

  char separator = ',';
  Index first_entry = 0;  // The first entry below the titles and the header.
  Cells header;           // A name for each column, which may be empty.
  std::size_t path = 0;
  std::optional<std::size_t> frames;
  std::vector<std::size_t> labels;
};

// Returns nothing for a plain list. Throws Error if the columns are missing or ambiguous.
std::optional<TableLayout> find_table_layout(const ListFile& lines, ListKind kind,
                                             const std::string& root, const ColumnChoice& choice);

}  // namespace lockstep::inline data
