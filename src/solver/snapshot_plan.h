// How large a run's snapshots will be, and whether they can be written, known before its first
// step.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/net.h"
#include "solver/config.h"
#include "solver/snapshot.h"

namespace lockstep::inline solver {

// In bytes. Nothing stands for no known limit.
struct StorageLimits {
  std::optional<Index> file_size;
  std::optional<Index> free_space;
};

class SnapshotPlan {
 public:
  // `header` has the fields of the state that follow from neither the settings nor this net.
  // If the run `loads_weights` and the net has adapters, the files are their base.
  SnapshotPlan(const SolverConfig& config, const Net& net, proto::SolverState header = {},
               bool loads_weights = false);

  // The solver's snapshot_format. Without one: Protobuf, or safetensors past Protobuf's limit
  // and for a net that has a base.
  SnapshotFormat format() const { return format_; }
  bool has_base() const { return has_base_; }

  // The host memory that rank 0 needs to write a snapshot.
  Index host_bytes() const;

  // The files of the last snapshot. The state's size takes each counter at its longest, and the
  // other sizes are exact.
  std::vector<SnapshotFile> files() const;

  // Why the snapshots of a run that starts or resumes at this iteration cannot be written, and the
  // remedy. Empty if they can.
  std::string obstacle(const StorageLimits& limits, int first_iteration) const;
  // The warning for a disk that fills only if the run lasts long enough. Empty if it will not.
  std::string risk(const StorageLimits& limits, int first_iteration) const;

 private:
  bool passes_protobuf_limit() const;
  std::string unsuitable_layer() const;
  Index count_on_disk(int first_iteration) const;
  std::string lack_of_space(const StorageLimits& limits, Index snapshots) const;

  const SolverConfig& config_;
  const Net& net_;
  Snapshot snapshot_;  // Its tensors are never read.
  SnapshotFormat format_;
  bool has_base_;
};

}  // namespace lockstep::inline solver
