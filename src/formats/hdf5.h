// HDF5 files of numeric datasets. Each call is safe from any thread.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lockstep/tensor.h"

namespace lockstep::inline formats {

class Hdf5Id;
class Hdf5Image;

bool is_hdf5_file(const std::string& path);

class Hdf5File {
 public:
  // Opens a file for reading. Each dataset may keep `cache_bytes` of decompressed chunks.
  explicit Hdf5File(const std::string& path, Index cache_bytes = 1 << 20);
  // Creates a file that stays in memory until it is saved.
  Hdf5File();
  // Names a file on the disk to append to.
  struct Growing {
    std::string path;
    bool exists = false;  // If false, a new file replaces any that is at the path.
  };
  explicit Hdf5File(const Growing& file);
  Hdf5File(const Hdf5File&) = delete;
  Hdf5File& operator=(const Hdf5File&) = delete;
  ~Hdf5File();

  // The paths of all its datasets, without the leading slash.
  std::vector<std::string> datasets() const;

  Shape shape(const std::string& name) const;
  // The number of values in a dataset. Throws Error if the host's memory cannot hold them.
  int checked_count(const std::string& name) const;
  Tensor read(const std::string& name) const;
  // Reads a whole dataset. `values` must have room for all of it.
  void read(const std::string& name, float* values) const;
  // Reads one slice along axis 0. Throws Error for an integer that a float cannot represent.
  void read_row(const std::string& name, Index row, float* values) const;
  std::vector<Index> read_integers(const std::string& name) const;
  std::string read_text(const std::string& name) const;

  void write(const std::string& name, const Tensor& tensor);
  // Like `write`, for a file in memory, but does not copy the values, so they must stay valid until
  // the file is saved. They may be empty if only the file's size is wanted.
  void write_view(const std::string& name, const Shape& shape, std::span<const float> values);
  void write_integers(const std::string& name, const std::vector<Index>& values);
  // Writes the bytes as an array of integers.
  void write_bytes(const std::string& name, std::string_view bytes);
  void write_text(const std::string& name, const std::string& text);
  // Appends slices along axis 0 to a dataset, which the first call creates. The file on the disk is
  // valid after each call.
  void append(const std::string& name, const Tensor& rows);
  void truncate(const std::string& name, Index rows);
  void add_group(const std::string& name);
  // size() and save() apply only to a file in memory.
  Index size() const;
  void save(const std::string& path) const;

 private:
  Hdf5Id own(std::int64_t id, const std::string& action) const;
  // Throws Error, with the cause, for a dataset whose format or filter the library lacks, or whose
  // values lie in files that are not whole. `depth` counts the virtual datasets that lead to it.
  Hdf5Id open_readable(const std::string& name, int depth = 0) const;
  std::int64_t dataset(const std::string& name) const;
  // Selects `rows` slices along axis 0, and calls `transfer(memory, stored)` with their dataspaces.
  void select(const std::string& name, Index first, Index rows, const auto& transfer) const;
  void flush() const;
  Hdf5Id declare(const std::string& name, std::int64_t type, const Shape& shape);
  void create(const std::string& name, std::int64_t type, const Shape& shape, const void* values);

  std::string path_;
  std::unique_ptr<Hdf5Image> image_;  // Null unless the file is in memory.
  std::int64_t file_ = -1;
  // Datasets are kept open, so that they keep their caches of decompressed chunks.
  mutable std::vector<std::pair<std::string, std::int64_t>> open_datasets_;
};

}  // namespace lockstep::inline formats
