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

// Receives the next bytes of a file that is being read.
using PieceSink = std::function<void(std::string_view)>;

// Reads a whole file, and refuses one larger than `most_bytes`. `role` names the file in errors,
// such as "solver file".
std::string read_file(const std::filesystem::path& path, std::string_view role, Index most_bytes);
// Streams a file of any size to `take`.
void read_pieces(const std::filesystem::path& path, std::string_view role, const PieceSink& take);

// Continues a CRC-32 over more bytes. Start with a checksum of 0.
std::uint32_t extend_checksum(std::uint32_t checksum, std::string_view bytes);
inline std::uint32_t extend_checksum(std::uint32_t checksum, std::span<const float> values) {
  return extend_checksum(checksum, std::string_view(reinterpret_cast<const char*>(values.data()),
                                                    values.size_bytes()));
}
std::uint32_t file_checksum(const std::filesystem::path& path, std::string_view role);
// Eight hexadecimal digits.
std::string checksum_text(std::uint32_t checksum);

struct FilePart {
  Index offset;
  Index bytes;
};

std::string read_file_part(const std::filesystem::path& path, FilePart part);

// Writes `contents` through an AtomicFile.
void write_file(const std::filesystem::path& path, std::string_view contents);

// Creates the file's folder if need be, and throws Error unless write_file could write there.
void prepare_to_write(const std::filesystem::path& path);

// True for paths that renaming a file onto would destroy.
bool is_pipe_or_device(const std::filesystem::path& path);

// The free space on the disk that would hold this file, if its file system reports that.
std::optional<Index> free_disk_bytes(const std::filesystem::path& path);

// The advice that ends an error about a missing file.
std::string path_remedy(const std::filesystem::path& path);

}  // namespace lockstep::inline io
