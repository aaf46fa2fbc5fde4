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

  // It touches no file before the first rows come. One that is there then moves to
  // `<path>.earlier`.
  explicit Hdf5Output(std::string path) : path_(std::move(path)) {}

  void append(const std::string& dataset, const Tensor& rows);

  const Extent& extent() const { return extent_; }
  // The next rows follow those of an earlier extent(), of this job or another. Their file may have
  // been moved aside since.
  void seek(const Extent& extent);

 private:
  void open();

  std::string path_;
  Extent extent_;
  std::optional<Hdf5File> file_;
};

}  // namespace lockstep::inline net
