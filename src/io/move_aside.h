// Moving files, above all out of the way of new ones that would replace them.
#pragma once

#include <filesystem>
#include <vector>

namespace lockstep::inline io {

// Creates the folder of `to` if need be, and calls rename_and_sync. Throws Error if either fails.
void move_file(const std::filesystem::path& from, const std::filesystem::path& to);

// Moves the `files` that exist, keeping their names, into the first of the folders
// `archive`/1, `archive`/2, ... that has none of those names. Logs one line, and returns that
// folder. If none of the files exists, it does nothing.
std::filesystem::path move_aside(std::vector<std::filesystem::path> files,
                                 const std::filesystem::path& archive);

// The folders that move_aside has made, the last one first.
std::vector<std::filesystem::path> archived_folders(const std::filesystem::path& archive);

}  // namespace lockstep::inline io
