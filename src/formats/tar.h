// Where the files of a tar archive lie, so that they can be read in any order.
#pragma once

#include <string>
#include <vector>

#include "io/file.h"

namespace lockstep::inline formats {

struct TarMember {
  std::string name;
  FilePart part;
};

// Reads only the headers. Throws Error for an archive that is compressed or cut short.
std::vector<TarMember> list_tar(const std::string& path);

}  // namespace lockstep::inline formats
