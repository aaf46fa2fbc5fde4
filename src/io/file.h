// Reading and writing files, with errors that give the path and the system's reason.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/shape.h"

namespace lockstep::inline io {

// Takes the next bytes of a file.
using PieceSink = std::function<void(std::string_view)>;

// `role` is what the file should be, such as "solver file". Refuses one past `most_bytes`.
std::string read_file(const std::filesystem::path& path, std::string_view role, Index most_bytes);
// For a file of any size.
void read_pieces(const std::filesystem::path& path, std::string_view role, const PieceSink& take);

// CRC-32. That of no bytes is 0.
std::uint32_t extend_checksum(std::uint32_t checksum, std::string_view bytes);
inline std::uint32_t extend_checksum(std::uint32_t checksum, std::span<const float> values) {
  return extend_checksum(checksum, std::string_view(reinterpret_cast<const char*>(values.data()),
                                                    values.size_bytes()));
}
std::uint32_t file_checksum(const std::filesystem::path& path, std::string_view role);

struct FilePart {
  Index offset;
  Index bytes;
};

std::string read_file_part(const std::filesystem::path& path, FilePart part);

// Either the whole of the new contents reaches the disk, or the old file stays as it was. A pipe
// or a device is simply written to.
void write_file(const std::filesystem::path& path, std::string_view contents);
// The same for contents of any size, which `produce` gives to a sink that never throws.
void write_pieces(const std::filesystem::path& path,
                  const std::function<void(const PieceSink&)>& produce);

// Creates the file's folder if need be, and throws Error unless write_file could write there.
void prepare_to_write(const std::filesystem::path& path);

// What the disk that would hold this file has free, if its file system says.
std::optional<Index> free_disk_bytes(const std::filesystem::path& path);

// The remedy for a path that leads nowhere.
std::string path_remedy(const std::filesystem::path& path);

}  // namespace lockstep::inline io
