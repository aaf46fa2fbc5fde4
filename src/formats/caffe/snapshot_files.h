// The two files of a snapshot in Caffe's formats: the .caffemodel and the .solverstate.
#pragma once

#include <string>
#include <vector>

#include "formats/caffe/blob.h"
#include "formats/snapshot_contents.h"

namespace lockstep::inline formats {

struct StoredLayer {
  std::string name;
  std::vector<StoredBlob> blobs;
  bool may_end_early = false;  // Its last blobs may be absent.
};

// The layers that have blobs, from a file of any Caffe or fork of it. `class_names` gets the names
// that the file records.
std::vector<StoredLayer> read_caffemodel(const std::string& path,
                                         std::vector<std::string>* class_names = nullptr);

// Throws Error if the file is damaged.
proto::SolverState read_solverstate(const std::string& path);

// Reads no blob, and checks nothing. The run is unknown if the file has no stamp.
SnapshotStamp read_solverstate_stamp(const std::string& path);

// Serializes a state without its blobs. They are taken out meanwhile, which spares a copy of them.
std::string header_of(proto::SolverState& state);

// Writes HDF5 if the path ends in ".h5", and otherwise Protobuf's binary form.
void write_snapshot_file(const std::string& path, const proto::NetParameter& model);
void write_snapshot_file(const std::string& path, proto::SolverState& state);

// The size of the file that write_snapshot_file would write. The blobs need only their shapes.
Index snapshot_file_bytes(const std::string& path, const proto::NetParameter& outline,
                          bool with_diff);
Index snapshot_file_bytes(const std::string& path, proto::SolverState outline);

}  // namespace lockstep::inline formats
