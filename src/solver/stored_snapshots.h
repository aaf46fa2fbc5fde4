// The snapshots that lie under a prefix, and which of them a resumed run goes on from.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "formats/caffe/snapshot_files.h"

namespace lockstep::inline solver {

struct SnapshotPaths {
  SnapshotPaths(const std::string& prefix, int iteration, bool is_hdf5);

  std::string weights;
  std::string averaged_weights;
  std::string state;
};

struct StoredState {
  // Throws Error unless the state and its weights are both as they were written.
  static StoredState read(const std::string& path);

  // The file beside the state comes first, so that a snapshot can be moved.
  std::string weights_path() const;

  std::string path;
  proto::SolverState state;
};

// What `<prefix>.latest` says: the snapshot that was written last. It tells whose that is even if
// the snapshot is damaged, and needs no agreement between the clocks of hosts.
struct LatestSnapshot {
  // Nothing if the file is missing or damaged.
  static std::optional<LatestSnapshot> read(const std::filesystem::path& path);
  void write(const std::filesystem::path& path) const;

  SnapshotPaths paths(const std::string& prefix) const { return {prefix, iteration, is_hdf5}; }

  RunId run = kUnknownRun;
  int iteration = 0;
  bool is_hdf5 = false;
};

inline std::string latest_snapshot_file(const std::string& prefix) { return prefix + ".latest"; }

struct ListedSnapshot {
  int iteration;
  SnapshotPaths paths;
  SnapshotStamp stamp;
};

// Those of which any file is there, the highest iteration first. It reads only their stamps.
std::vector<ListedSnapshot> list_snapshots(const std::string& prefix);

// The newest whole snapshot of the run that wrote last, with a warning for each damaged one.
// Nothing if there are no snapshots, and Error if none can be used. `given_weights` do not count as
// the remains of one.
std::optional<StoredState> find_snapshot_to_resume(const std::string& prefix,
                                                   const std::vector<std::string>& given_weights);

}  // namespace lockstep::inline solver
