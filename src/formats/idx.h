// The IDX files of MNIST and its kin: an array of bytes, gzipped or not.
#pragma once

#include <zlib.h>

#include <string>

#include "core/handle.h"
#include "lockstep/shape.h"

namespace lockstep::inline formats {

class IdxReader {
 public:
  explicit IdxReader(std::string path);

  const Shape& shape() const { return shape_; }
  // The next slice along axis 0.
  std::string next() { return read(shape_.count(1)); }

 private:
  std::string read(Index bytes);

  std::string path_;
  Handle<gzFile, gzclose> file_;
  Shape shape_;
};

}  // namespace lockstep::inline formats
