// The rows and numbers of a CSV or TSV file, as spreadsheets save them.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "formats/list_file.h"

namespace lockstep::inline formats {

using Cells = std::vector<std::string>;

// The comma is last, since it also stands within the numbers of tables that use the others.
inline constexpr std::array kCellSeparators{'\t', ';', ','};

bool has_table_extension(const std::string& path);

// Splits the row that starts at the entry `next`, and moves `next` past it: quotes may span lines.
// Blanks around a cell and empty cells at the row's end are dropped, so an empty row has no cells.
// Throws Error for a quote that is never closed.
Cells read_row(const ListFile& lines, Index& next, char separator);

// Takes a decimal point or a decimal comma, an exponent, and TRUE and FALSE for 1 and 0.
std::optional<double> cell_number(std::string_view cell);
// Takes "3.0" as well as "3".
std::optional<int> cell_integer(std::string_view cell);

}  // namespace lockstep::inline formats
