#include "formats/class_list.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include "core/error.h"
#include "core/text.h"
#include "formats/caffe/blob.h"
#include "formats/csv.h"
#include "io/file.h"

namespace lockstep::inline formats {
namespace {

// The name avoids classes.txt, which people put beside their databases in formats of their own.
constexpr const char* kDatabaseClassFile = "lockstep_classes.txt";

std::vector<std::string> names_ending_in(char end, const std::string& text) {
  std::vector<std::string> names;
  std::istringstream stream(text);
  for (std::string name; std::getline(stream, name, end);) names.push_back(name);
  return names;
}

// The rows of a number and a name, in either order. Empty unless the table ends with such a row.
std::map<int, std::string> numbered_names(const ListFile& lines, char separator) {
  std::map<int, std::string> names;
  for (Index next = 0; next < lines.size();) {
    const std::string place = lines.place(next);
    Cells row = read_row(lines, next, separator);
    if (row.size() == 2 && !cell_integer(row[0])) std::swap(row[0], row[1]);
    if (row.size() == 2 && cell_integer(row[0])) {
      if (!names.emplace(*cell_integer(row[0]), row[1]).second)
        fail("{}: the class {} has a name already.", place, row[0]);
    } else if (!row.empty() && !names.empty()) {
      fail("{}: a row must have a class's number and its name.", place);
    }
  }
  return names;
}

bool is_class_header(const std::string& cell) {
  constexpr std::array kHeaders{"class",  "classes", "class name", "class_name", "label",
                                "labels", "name",    "names",      "category"};
  return std::ranges::count(kHeaders, lower_case(cell)) > 0;
}

}  // namespace

std::vector<std::string> read_class_names(const std::string& path) {
  const ListFile lines(path, "list of class names");
  std::vector<std::string> names;
  if (!has_table_extension(path)) {
    for (Index i = 0; i < lines.size(); ++i) names.push_back(lines[i]);
    return names;
  }
  for (const char separator : kCellSeparators) {
    for (const auto& [number, name] : numbered_names(lines, separator)) {
      if (number != std::ssize(names))
        fail("{} has no class {}. Number the classes from 0.", path, names.size());
      names.push_back(name);
    }
    if (!names.empty()) return names;
  }
  for (Index next = 0; next < lines.size();)
    std::ranges::move(read_row(lines, next, '\t'), std::back_inserter(names));
  if (!names.empty() && is_class_header(names.front())) names.erase(names.begin());
  return names;
}

std::string pack_class_names(const std::vector<std::string>& names) {
  std::string packed;
  for (const std::string& name : names) packed += name + '\0';
  return packed;
}

std::vector<std::string> unpack_class_names(const std::string& packed) {
  return names_ending_in('\0', packed);
}

std::vector<std::string> read_database_classes(const std::filesystem::path& path) {
  const std::filesystem::path folder = path.filename() == "data.mdb" ? path.parent_path() : path;
  const std::filesystem::path file = folder / kDatabaseClassFile;
  if (std::error_code unreadable; !std::filesystem::exists(file, unreadable)) return {};
  return names_ending_in('\n', read_file(file, "list of classes", kLargestMessage));
}

void write_database_classes(const std::filesystem::path& folder,
                            const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (name.find('\n') != std::string::npos)
      fail("the class \"{}\" has a line break in its name. Rename it.", name);
  }
  write_file(folder / kDatabaseClassFile, fmt::format("{}\n", fmt::join(names, "\n")));
}

}  // namespace lockstep::inline formats
