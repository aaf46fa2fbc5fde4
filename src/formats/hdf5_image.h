// The bytes of a new HDF5 file, before they are saved.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>

#include "io/atomic_file.h"

namespace lockstep::inline formats {

// The HDF5 library writes into an image as into a sparse file. Large arrays are only referenced, so
// the file's size is known without them, and saving copies none of them. The library also never
// meets a full disk, after which it could not close the file.
class Hdf5Image {
 public:
  // Sets up a file access property list, so that a file created with it lives in this image.
  void attach_to(std::int64_t access);

  // Places these bytes at `offset` without copying them. They must stay valid until the image is
  // saved.
  void borrow(Index offset, std::string_view bytes) { borrowed_[offset] = bytes; }

  Index size() const { return size_; }
  void append_to(AtomicFile& file) const;

 private:
  struct Driver;

  static constexpr Index kPageBytes = 4096;

  void read(Index offset, std::span<char> bytes) const;
  void write(Index offset, std::span<const char> bytes);

  Index size_ = 0;
  std::map<Index, std::array<char, kPageBytes>> pages_;  // By page number. Absent pages are zeros.
  std::map<Index, std::string_view> borrowed_;           // By offset.
};

}  // namespace lockstep::inline formats
