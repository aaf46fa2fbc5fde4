// The two files of a snapshot in Caffe's formats: the .caffemodel and the .solverstate.
#pragma once

#include <string>
#include <vector>

#include "formats/caffe/positional_blobs.h"

namespace lockstep::inline formats {

struct StoredLayer {
  std::string name;
  std::vector<StoredBlob> blobs;
  bool may_end_early = false;  // Its last blobs may be absent.
};

// The layers that have blobs, from a file of any Caffe or fork of it. Packed floats stay in the
// file. `class_names` gets the names that the file records.
std::vector<StoredLayer> open_caffemodel(const std::string& path,
                                         std::vector<std::string>* class_names = nullptr);

// Likewise for a solver's state. Throws Error if the file is damaged.
SolverStateFile open_solverstate(const std::string& path);

// Reads no blob, and checks nothing. The run is unknown if the file has no stamp.
SnapshotStamp read_solverstate_stamp(const std::string& path);

// Writes HDF5 if the path ends in ".h5", and otherwise Protobuf's binary form.
void write_snapshot_file(const std::string& path, const proto::NetParameter& model);
void write_snapshot_file(const std::string& path, proto::SolverState& state);

// These write the binary form too, but the host holds only a layer or a blob at a time.
void stream_snapshot_file(const std::string& path, const NamedWeights& weights);
void stream_snapshot_file(const std::string& path, proto::SolverState header,
                          const NamedWeights& weights,
                          const OptimizerState<LazyTensors>& optimizer);

// The size of the file that write_snapshot_file would write. The blobs need only their shapes.
Index snapshot_file_bytes(const std::string& path, const proto::NetParameter& outline,
                          bool with_diff);
Index snapshot_file_bytes(const std::string& path, proto::SolverState outline);

}  // namespace lockstep::inline formats
