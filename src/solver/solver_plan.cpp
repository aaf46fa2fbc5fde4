// What a solver makes sure of before its first step: that its memory and its snapshots will fit.
#include <glog/logging.h>

#include "core/resource_limits.h"
#include "formats/safetensors.h"
#include "io/file.h"
#include "net/memory_budget.h"
#include "net/weights.h"
#include "solver/snapshot_plan.h"
#include "solver/solver.h"

namespace lockstep::inline solver {
namespace {

// The most that the host holds while it loads these files of weights, one after another.
Index bytes_to_load(const std::vector<std::string>& paths, const Net& net) {
  Index most = 0;
  for (const std::string& path : paths) {
    std::error_code unknown;  // Loading says what is wrong with the path.
    const auto size = static_cast<Index>(std::filesystem::file_size(path, unknown));
    most = std::max(most, Safetensors::is_named_by(path) ? streaming_bytes(net)
                          : unknown                      ? 0
                                                         : size);
  }
  return most;
}

// A run that plans no snapshot may start, though a signal or a script can still ask it for one.
void refuse_or_warn(const std::string& obstacle, bool plans_snapshots) {
  if (obstacle.empty()) return;
  if (plans_snapshots) throw Error(obstacle);
  LOG(WARNING) << "A snapshot on request would fail. " << obstacle;
}

}  // namespace

void Solver::plan_memory() {
  const SnapshotPlan snapshots(config_, net_, state_of_nets());
  if (snapshots.format() != config_->snapshot_format()) {
    LOG(INFO) << "Snapshots will be safetensors files, since they pass Protobuf's limit of 2 GiB";
    config_.set_snapshot_format(snapshots.format());
  }
  if (world_.is_root()) {
    const StorageLimits limits{file_size_limit(), free_disk_bytes(config_.snapshot_prefix())};
    const int first = resumed_ ? resumed_->state.iter() : 0;
    refuse_or_warn(snapshots.obstacle(limits, first), plans_snapshots());
    const std::string risk = plans_snapshots() ? snapshots.risk(limits, first) : "";
    LOG_IF(WARNING, !risk.empty()) << "A long run will fill the disk. " << risk;
  }

  SolverMemory memory{.optimizer = optimizer_.bytes()};
  if (options_.plans_weights_copy)
    memory.weights_copy = net_.parameters().mutable_floats() * Index{sizeof(float)};
  if (!resumed_) {
    memory.loading = bytes_to_load(given_weights(), net_);
  } else if (world_.is_root()) {
    memory.loaded = static_cast<Index>(resumed_->state.ByteSizeLong());
    memory.loading = memory.loaded + (resumed_->is_streamed() ? streaming_bytes(net_)
                                                              : snapshots.caffemodel_bytes());
  }
  const Index snapshot_bytes = world_.is_root() ? snapshots.host_bytes() : 0;
  if (plans_snapshots()) memory.snapshot = snapshot_bytes;

  MemoryBudget budget(net_, update_key(), nets_of(test_nets_), memory);
  const std::string excess = budget.excess(context_);
  // Ranks that share a limit pass it together, and only rank 0's plan shows the snapshot.
  for (const std::string& message : world_.all_gather(excess)) {
    if (!message.empty()) throw OutOfMemory(message);
  }
  LOG(INFO) << budget.summary();
  if (!plans_snapshots()) {
    budget.set_snapshot_bytes(snapshot_bytes);
    refuse_or_warn(budget.excess(context_), false);
  }
  budget.reserve(executor_);
}

}  // namespace lockstep::inline solver
