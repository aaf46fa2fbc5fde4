#include "formats/class_list.h"

#include <fmt/ranges.h>

#include <sstream>

#include "core/error.h"
#include "formats/caffe/blob.h"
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

}  // namespace

std::string pack_class_names(const std::vector<std::string>& names) {
  std::string packed;
  for (const std::string& name : names) packed += name + '\0';
  return packed;
}

std::vector<std::string> unpack_class_names(const std::string& packed) {
  return names_ending_in('\0', packed);
}

std::vector<std::string> read_database_classes(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / kDatabaseClassFile;
  if (std::error_code unreadable; !std::filesystem::exists(file, unreadable)) return {};
  return names_ending_in('\n', read_file(file, "list of classes", kLargestMessage));
}

void write_database_classes(const std::filesystem::path& folder,
                            const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (name.find('\n') != std::string::npos)
      fail("the class \"{}\" has a line break in its name. Rename its folder.", name);
  }
  write_file(folder / kDatabaseClassFile, fmt::format("{}\n", fmt::join(names, "\n")));
}

}  // namespace lockstep::inline formats
