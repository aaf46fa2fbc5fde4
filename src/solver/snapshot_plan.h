// How large a run's snapshots will be, and whether they can be written, known before its first
// step.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/net.h"
#include "solver/config.h"

namespace lockstep::inline solver {

// In bytes. Nothing stands for no known limit.
struct StorageLimits {
  std::optional<Index> file_size;
  std::optional<Index> free_space;
};

class SnapshotPlan {
 public:
  struct File {
    std::string path;
    Index bytes;
  };

  // `header` has the fields of the state that follow from neither the settings nor this net.
  SnapshotPlan(const SolverConfig& config, const Net& net, proto::SolverState header = {});

  // What the rank that writes a snapshot holds meanwhile: one copy of each file's tensors.
  Index host_bytes() const { return weights_bytes_ + other_bytes_; }
  // What resuming holds of the .caffemodel, which is all but its diffs.
  Index weights_bytes() const { return weights_bytes_; }

  // Those of the last snapshot, in the solver's present snapshot_format. The state's size takes
  // each counter at its longest, and the other sizes are exact.
  std::vector<File> files() const;
  bool passes_protobuf_limit() const;

  // Why the snapshots of a run that starts or resumes at this iteration cannot be written, and the
  // remedy. Empty if they can.
  std::string obstacle(const StorageLimits& limits, int first_iteration) const;
  // The same for a disk that fills only if the run lasts long enough.
  std::string risk(const StorageLimits& limits, int first_iteration) const;

 private:
  std::string unsuitable_layer() const;
  Index count_on_disk(int first_iteration) const;
  std::string lack_of_space(const StorageLimits& limits, Index snapshots) const;

  const SolverConfig& config_;
  const Net& net_;
  proto::NetParameter weights_;  // These two are outlines, whose blobs have only shapes.
  proto::SolverState state_;
  Index weights_bytes_ = 0;
  Index other_bytes_ = 0;
};

}  // namespace lockstep::inline solver
