#include "formats/idx.h"

#include <cerrno>
#include <cstring>

#include "core/error.h"
#include "io/file.h"

namespace lockstep::inline formats {

IdxReader::IdxReader(std::string path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rb")) {
  if (!file_) {
    const char* reason = std::strerror(errno);
    fail("cannot read {}: {}. {}", path_, reason, path_remedy(path_));
  }
  const std::string magic = read(4);
  if (!magic.starts_with(std::string_view("\0\0\x08", 3)) || magic[3] < 1 || magic[3] > 4) {
    fail("{} is not an IDX file of bytes. Check that it is the right file.", path_);
  }
  std::vector<Index> extents(magic[3]);
  for (Index& extent : extents) {
    for (const unsigned char byte : read(4)) extent = extent << 8 | byte;
  }
  shape_ = at(path_, [&] { return Shape(extents); });
  constexpr Index kLargestItem = 1 << 26;
  if (shape_.count(1) > kLargestItem || shape_.count() == 0) {
    fail("{} claims to be {}. Check that it is the right file.", path_, shape_);
  }
}

std::string IdxReader::read(Index bytes) {
  std::string result(bytes, '\0');
  if (gzread(file_.get(), result.data(), static_cast<unsigned>(bytes)) != bytes) {
    fail("{} is cut short or damaged. Fetch it again.", path_);
  }
  return result;
}

}  // namespace lockstep::inline formats
