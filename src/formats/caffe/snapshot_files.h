// The two files of a snapshot: the .caffemodel and the .solverstate.
#pragma once

#include <string>
#include <vector>

#include "formats/caffe/blob.h"
#include "proto/solver.pb.h"

namespace lockstep::inline formats {

struct StoredLayer {
  std::string name;
  std::vector<StoredBlob> blobs;
  bool may_end_early = false;  // Its last blobs may be absent.
};

// The layers that have blobs, from a file of any Caffe or fork of it. `class_names` gets those that
// the file records.
std::vector<StoredLayer> read_caffemodel(const std::string& path,
                                         std::vector<std::string>* class_names = nullptr);

// Throws Error if it is damaged.
proto::SolverState read_solverstate(const std::string& path);

using RunId = std::uint64_t;
inline constexpr RunId kUnknownRun = 0;

// Which run wrote a snapshot, and when that job began. A .solverstate starts with it.
struct SnapshotStamp {
  RunId run = kUnknownRun;
  std::int64_t time = 0;
  std::uint32_t weights_checksum = 0;
  std::uint32_t average_checksum = 0;
};

// Reads no blob and checks nothing. The run is unknown if the file has no stamp, or cannot be read.
SnapshotStamp read_stamp(const std::string& path);

// The bytes of all but its blobs. The state ends up as it was.
std::string header_of(proto::SolverState& state);

// As HDF5 if the path ends in ".h5".
void write_snapshot_file(const std::string& path, const proto::NetParameter& model);
void write_snapshot_file(const std::string& path, proto::SolverState& state);

// How many bytes those would write, given an outline: a message whose blobs have only their shapes.
Index snapshot_file_bytes(const std::string& path, const proto::NetParameter& outline,
                          bool with_diff);
Index snapshot_file_bytes(const std::string& path, proto::SolverState outline);

}  // namespace lockstep::inline formats
