// Snapshots in Caffe's HDF5 form.
#pragma once

#include "formats/caffe/snapshot_files.h"

namespace lockstep::inline formats {

std::vector<StoredLayer> read_hdf5_weights(const std::string& path,
                                           std::vector<std::string>* class_names);
// The serialized SolverState, without blobs, that write_hdf5 was given as `header`.
std::string read_hdf5_header(const std::string& path);
proto::SolverState read_hdf5_state(const std::string& path);

void write_hdf5(const std::string& path, const proto::NetParameter& model);
// `header` holds the fields that Caffe lacks, as a SolverState without blobs.
void write_hdf5(const std::string& path, const proto::SolverState& state,
                const std::string& header);

// The size of the file that write_hdf5 would write. The blobs need only their shapes.
Index hdf5_bytes(const proto::NetParameter& model, bool with_diff);
Index hdf5_bytes(const proto::SolverState& state, const std::string& header);

}  // namespace lockstep::inline formats
