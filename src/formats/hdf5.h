// HDF5 files of numeric datasets. Each call is safe from any thread.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lockstep/tensor.h"

namespace lockstep::inline formats {

class Hdf5Image;

bool is_hdf5_file(const std::string& path);

class Hdf5File {
 public:
  // For reading. Each dataset may keep `cache_bytes` of decompressed chunks.
  explicit Hdf5File(const std::string& path, Index cache_bytes = 1 << 20);
  // A new one in memory, until it is saved.
  Hdf5File();
  // One on the disk, to append to.
  struct Growing {
    std::string path;
    bool exists = false;  // If not, a new one replaces any that is there.
  };
  explicit Hdf5File(const Growing& file);
  Hdf5File(const Hdf5File&) = delete;
  Hdf5File& operator=(const Hdf5File&) = delete;
  ~Hdf5File();

  // The paths of all its datasets, without the leading slash.
  std::vector<std::string> datasets() const;

  Shape shape(const std::string& name) const;
  // How many values it has. Throws Error if the host cannot hold them.
  int checked_count(const std::string& name) const;
  Tensor read(const std::string& name) const;
  // Into room for all its values.
  void read(const std::string& name, float* values) const;
  // One slice along axis 0. Throws Error for an integer that no float equals.
  void read_row(const std::string& name, Index row, float* values) const;
  std::vector<Index> read_integers(const std::string& name) const;
  std::string read_text(const std::string& name) const;

  void write(const std::string& name, const Tensor& tensor);
  // Like `write` for a file in memory, but takes no copy, so the values must stay until it is
  // saved. A file that is only asked for its size needs none.
  void write_view(const std::string& name, const Shape& shape, std::span<const float> values);
  void write_integers(const std::string& name, const std::vector<Index>& values);
  // As an array of integers.
  void write_bytes(const std::string& name, std::string_view bytes);
  void write_text(const std::string& name, const std::string& text);
  // Adds slices along axis 0, to a dataset that the first call makes. The file is whole afterwards.
  void append(const std::string& name, const Tensor& rows);
  void truncate(const std::string& name, Index rows);
  void add_group(const std::string& name);
  // These two are for a file in memory.
  Index size() const;
  void save(const std::string& path) const;

 private:
  class Id;

  Id own(std::int64_t id, const std::string& action) const;
  std::int64_t dataset(const std::string& name) const;
  // Calls `transfer(memory, stored)` with the spaces of some slices along axis 0.
  void select(const std::string& name, Index first, Index rows, const auto& transfer) const;
  void flush() const;
  Id declare(const std::string& name, std::int64_t type, const Shape& shape);
  void create(const std::string& name, std::int64_t type, const Shape& shape, const void* values);

  std::string path_;
  std::unique_ptr<Hdf5Image> image_;  // Of a file in memory.
  std::int64_t file_ = -1;
  // Open ones keep their cache of decompressed chunks.
  mutable std::vector<std::pair<std::string, std::int64_t>> open_datasets_;
};

}  // namespace lockstep::inline formats
