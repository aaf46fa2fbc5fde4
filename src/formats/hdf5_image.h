// The bytes of a new HDF5 file, before they are saved.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>

#include "io/atomic_file.h"

namespace lockstep::inline formats {

// The library writes into this as into a sparse file. Large arrays stay with their owners, so the
// file's size is known without them, and saving it copies none. The library never meets a full
// disk either, after which it could not close the file.
class Hdf5Image {
 public:
  // Makes the file that is created with this list of access properties lie in this image.
  void attach_to(std::int64_t access);

  // The file holds these bytes at that offset. They must stay until it has been saved.
  void borrow(Index offset, std::string_view bytes) { borrowed_[offset] = bytes; }

  Index size() const { return size_; }
  void append_to(AtomicFile& file) const;

 private:
  struct Driver;

  static constexpr Index kPageBytes = 4096;

  void read(Index offset, std::span<char> bytes) const;
  void write(Index offset, std::span<const char> bytes);

  Index size_ = 0;
  std::map<Index, std::array<char, kPageBytes>> pages_;  // By number. The others are zeros.
  std::map<Index, std::string_view> borrowed_;           // By offset.
};

}  // namespace lockstep::inline formats
