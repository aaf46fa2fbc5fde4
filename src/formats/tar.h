// Where the files of a tar archive lie, so that they can be read in any order.
#pragma once

#include <string>
#include <vector>

#include "io/file.h"

namespace lockstep::inline formats {

struct TarMember {
  std::string name;
  FilePart part;      // Within the archive once it is decompressed.
  std::string start;  // The first bytes, which tell the file's format.
};

// True for "a.tar" or "a.TAR.GZ", for example.
bool has_tar_extension(const std::string& path);

// Tells gzip, bzip2, xz, Zstandard and LZ4 by the first bytes.
bool is_compressed_tar(const std::string& path);

// Reads little more than the headers, unless the archive is compressed. Throws Error for an archive
// that is cut short.
std::vector<TarMember> list_tar(const std::string& path);

// Streams the decompressed archive to `take`. Throws Error at the end if its checksum is wrong.
void decompress_tar(const std::string& path, const PieceSink& take);

}  // namespace lockstep::inline formats
