// A snapshot that is about to be written, and the files that it becomes in each format.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/progress_tracker.h"
#include "formats/snapshot_contents.h"

namespace lockstep::inline solver {

using SnapshotFormat = proto::SolverParameter::SnapshotFormat;

inline bool is_safetensors(SnapshotFormat format) {
  return format == proto::SolverParameter::SAFETENSORS;
}

struct SnapshotPaths {
  SnapshotPaths(const std::string& prefix, int iteration, SnapshotFormat format);

  SnapshotFormat format;
  std::string weights;
  std::string averaged_weights;
  std::string state;
};

// Its tensors are still on the device, so it is good only until the next pass.
struct Snapshot {
  // Whether it goes to the disk a part at a time. If not, the host holds a whole copy of it.
  bool is_streamed(SnapshotFormat format) const {
    return is_safetensors(format) || (is_sharded && format == proto::SolverParameter::BINARYPROTO);
  }

  proto::SolverState header;  // Everything that is no parameter's tensor. It has no blobs.
  NamedWeights weights;
  OptimizerState<LazyTensors> optimizer;
  bool is_sharded = false;
};

struct SnapshotFile {
  std::string path;
  Index bytes;
};

// The files that a snapshot would take. This reads no tensor.
std::vector<SnapshotFile> files_of(const Snapshot& snapshot, const SnapshotPaths& paths);

// Writes the files of one snapshot. Unless it is streamed, making the writer copies all
// tensors to the host, and any thread may then write them while training goes on.
struct SnapshotWriter {
  SnapshotWriter(Snapshot snapshot, SnapshotFormat format);

  AbortDelay abort_delay;
  proto::SolverState state;  // Complete it, and then give it to write_state.
  std::function<void(const std::string& path)> write_weights;
  std::function<void(const std::string& path)> write_averaged_weights;  // Null without an average.
  std::function<void(const std::string& path, proto::SolverState& state)> write_state;
};

}  // namespace lockstep::inline solver
