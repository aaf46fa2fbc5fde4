// The snapshots that lie under a prefix, and which of them a resumed run goes on from.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "distributed/process_group.h"
#include "formats/caffe/positional_blobs.h"
#include "solver/snapshot.h"

namespace lockstep::inline solver {

// A snapshot on the disk whose files have been checked.
struct StoredState : SolverStateFile {
  // Throws Error unless the state and its weights are both as they were written.
  static StoredState read(const std::string& path);

  // What it takes of the host's memory.
  Index held_bytes() const;
  // The file beside the state comes first, so that a snapshot can be moved.
  std::string weights_path() const;
  // What --weights needs to start from it: any base, and then its own weights.
  std::string weights_list() const;
  // Names the optimizer's tensors after the parameters of `weights`. They can be read while this
  // object lives.
  OptimizerState<StoredTensors> open(const NamedWeights& weights, HistoryForm form) const;

  std::string path;
};

// Gives all ranks the path and the header, without blobs, of what rank 0 has found.
std::optional<StoredState> broadcast_header(ProcessGroup& world, std::optional<StoredState> found);

// Reads no tensor, and checks nothing. The run is unknown if the state has no stamp, or cannot be
// read.
SnapshotStamp read_stamp(const std::string& path);

// What `<prefix>.latest` says: the snapshot that was written last. It names the run even if
// that snapshot is damaged, and needs no agreement between the clocks of hosts.
struct LatestSnapshot {
  // Nothing if the file is missing or damaged.
  static std::optional<LatestSnapshot> read(const std::filesystem::path& path);
  void write(const std::filesystem::path& path) const;

  SnapshotPaths paths(const std::string& prefix) const { return {prefix, iteration, format}; }

  RunId run = kUnknownRun;
  int iteration = 0;
  SnapshotFormat format = proto::SolverParameter::BINARYPROTO;
};

inline std::string latest_snapshot_file(const std::string& prefix) { return prefix + ".latest"; }

struct ListedSnapshot {
  int iteration;
  SnapshotPaths paths;
  SnapshotStamp stamp;
};

// The snapshots of which any file exists, the highest iteration first. It reads only their stamps.
std::vector<ListedSnapshot> list_snapshots(const std::string& prefix);

// The newest whole snapshot of the run that wrote last, with a warning for each damaged one.
// Nothing if there are no snapshots, and Error if none can be used. `given_weights` do not count as
// the remains of a snapshot.
std::optional<StoredState> find_snapshot_to_resume(const std::string& prefix,
                                                   const std::vector<std::string>& given_weights);

}  // namespace lockstep::inline solver
