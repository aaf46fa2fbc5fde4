// The names of classes, in the order of their labels, as files hold them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep::inline formats {

// Reads a user's file with a name on each line, in the order of the labels. A .csv or .tsv may
// instead have a number and a name in each row, and it may have a header.
std::vector<std::string> read_class_names(const std::string& path);

// Joins the names into one string, with a zero byte after each name.
std::string pack_class_names(const std::vector<std::string>& names);
std::vector<std::string> unpack_class_names(const std::string& packed);

// A database that was made from class folders has a file of their names, one on each line. For any
// other database, this returns no names.
std::vector<std::string> read_database_classes(const std::filesystem::path& path);
void write_database_classes(const std::filesystem::path& folder,
                            const std::vector<std::string>& names);

}  // namespace lockstep::inline formats
