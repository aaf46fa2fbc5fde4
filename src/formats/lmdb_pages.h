// Checks the pages of an LMDB before the library maps them.
#pragma once

#include <filesystem>

namespace lockstep::inline formats {

// The library follows page numbers and offsets without checking them, so a file that is cut short
// or damaged would end in a bus error. The file's size does not tell: pages that one transaction
// takes and frees are never written, so a whole file may end before its last page.
//
// Throws Error unless all pages in use, and their records, lie within the data file. Returns
// false, without a check, if the file does not have LMDB 0.9's format.
bool check_lmdb_pages(const std::filesystem::path& file);

// Whether this is a regular file that starts as the data file of an LMDB does.
bool is_lmdb_file(const std::filesystem::path& path);

}  // namespace lockstep::inline formats
