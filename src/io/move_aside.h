// Moving files, above all out of the way of new ones that would replace them.
#pragma once

#include <filesystem>
#include <vector>

namespace lockstep::inline io {

// Within one file system. It returns once the new name is on the disk.
void move_file(const std::filesystem::path& from, const std::filesystem::path& to);

// Moves those of the files that exist, under their names, into the first of the folders
// `archive`/1, `archive`/2, ... that has none of those names. Logs one line, and returns that
// folder. Without any such file, it does nothing.
std::filesystem::path move_aside(std::vector<std::filesystem::path> files,
                                 const std::filesystem::path& archive);

// The folders that move_aside has made, the last one first.
std::vector<std::filesystem::path> archived_folders(const std::filesystem::path& archive);

}  // namespace lockstep::inline io
