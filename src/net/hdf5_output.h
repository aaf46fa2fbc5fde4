// The file of an HDF5Output layer, which grows with each pass and goes on through a resume.
#pragma once

#include <optional>
#include <string>

#include "formats/hdf5.h"
#include "proto/solver.pb.h"

namespace lockstep::inline net {

class Hdf5Output {
 public:
  // How many rows each dataset has, and their checksum.
  using Extent = google::protobuf::RepeatedPtrField<proto::CarriedState::Dataset>;

  // Touches no file until the first rows come. An existing file then moves to `<path>.earlier`.
  explicit Hdf5Output(std::string path) : path_(std::move(path)) {}

  void append(const std::string& dataset, const Tensor& rows);

  const Extent& extent() const { return extent_; }
  // Appends the next rows after an earlier extent(), which may be from another job. The file with
  // the earlier rows may have been moved aside since.
  void seek(const Extent& extent);

 private:
  void open();

  std::string path_;
  Extent extent_;
  std::optional<Hdf5File> file_;
};

}  // namespace lockstep::inline net
