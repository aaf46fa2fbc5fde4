// What a solver makes sure of before its first step: that its memory and its snapshots will fit.
#include <glog/logging.h>

#include "core/resource_limits.h"
#include "formats/hdf5.h"
#include "io/file.h"
#include "net/weights.h"
#include "solver/memory_fit.h"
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
    most = std::max(most, !unknown && is_hdf5_file(path) ? size : streaming_bytes(net));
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
  const proto::SolverState header = state_of_nets();
  const bool loads = !given_weights().empty() || (resumed_ && resumed_->header.base_size() > 0);
  const SnapshotPlan snapshots(config_, net_, header, loads);
  if (snapshots.format() != config_->snapshot_format()) {
    LOG(INFO) << "Snapshots will be safetensors files, since they "
              << (snapshots.has_base() ? "hold only what is trained"
                                       : "pass Protobuf's limit of 2 GiB");
    config_.set_snapshot_format(snapshots.format());
  }
  if (world_.is_root()) {
    const StorageLimits limits{file_size_limit(), free_disk_bytes(config_.snapshot_prefix())};
    const int first = resumed_ ? resumed_->header.iter() : 0;
    refuse_or_warn(snapshots.obstacle(limits, first), plans_snapshots());
    const std::string risk = plans_snapshots() ? snapshots.risk(limits, first) : "";
    LOG_IF(WARNING, !risk.empty()) << "A long run will fill the disk. " << risk;
  }

  const auto snapshot_bytes = [&] {
    return world_.is_root() ? SnapshotPlan(config_, net_, header, loads).host_bytes() : 0;
  };
  const auto beside_nets = [&] {
    SolverMemory memory{.optimizer = optimizer_.bytes()};
    if (options_.plans_weights_copy && !net_.parameters().has_shares())
      memory.weights_copy = net_.parameters().mutable_floats() * Index{sizeof(float)};
    if (!resumed_) {
      memory.loading = bytes_to_load(given_weights(), net_);
    } else if (world_.is_root()) {
      memory.loaded = resumed_->held_bytes();
      memory.loading = memory.loaded + bytes_to_load({resumed_->weights_path()}, net_);
    }
    if (plans_snapshots()) memory.snapshot = snapshot_bytes();
    return memory;
  };
  MemoryBudget budget = fit_memory(config_, context_, all_nets(), update_key(), beside_nets);
  for (const std::string& line : plan_lines(config_, budget, net_)) LOG(INFO) << line;
  if (!plans_snapshots()) {
    budget.set_snapshot_bytes(snapshot_bytes());
    refuse_or_warn(budget.excess(context_), false);
  }
  budget.reserve(executor_);
}

}  // namespace lockstep::inline solver
