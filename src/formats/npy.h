// NumPy's .npy files, whose first axis counts rows.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/shape.h"

namespace lockstep::inline formats {

class FortranRows;

// Reads a row at a time, from any thread.
class NpyReader {
 public:
  // Throws Error unless the file is complete, and holds numbers with at least one axis.
  explicit NpyReader(std::string path);

  const std::string& path() const { return path_; }
  const Shape& shape() const { return shape_; }
  // The element type as NumPy spells it, such as "<f4".
  const std::string& type() const { return type_; }

  // The elements come in C order, whichever order the file has.
  std::string row_bytes(Index first, Index rows = 1) const;
  // Converts the bytes of rows to floats. Throws Error for an integer that a float cannot
  // represent.
  std::vector<float> row_values(std::string bytes) const;

 private:
  std::string path_;
  std::string type_;
  Shape shape_;
  Index start_ = 0;
  Index element_bytes_ = 0;
  std::shared_ptr<const FortranRows> fortran_rows_;  // Null if the file is in C order.
};

// The header that precedes the elements. Its length does not depend on `rows`, so it can be
// overwritten once the rows are counted.
std::string npy_header(std::string_view type, Index rows, const Shape& row);

}  // namespace lockstep::inline formats
