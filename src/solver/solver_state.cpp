// What a solver saves in a snapshot, and how it finds one and goes on from it.
#include <fmt/ranges.h>
#include <glog/logging.h>

#include "comm/agreement.h"
#include "formats/snapshot_files.h"
#include "solver/log_lines.h"
#include "solver/solver.h"

namespace lockstep {
namespace {

void check_options(const SolverOptions& options) {
  if (options.snapshot.empty()) return;
  if (options.resume)
    fail("give --snapshot to name a snapshot or --resume for the newest, but not both.");
  if (!options.weights.empty())
    fail("give --snapshot to resume a run or --weights to start from a model, but not both.");
}

}  // namespace

double Solver::minutes_between_snapshots() const {
  constexpr double kForResumableRuns = 15;
  return options_.resume && !config_->has_snapshot_minutes() ? kForResumableRuns
                                                             : config_->snapshot_minutes();
}

bool Solver::plans_snapshots() const {
  const int every = config_->snapshot();
  return (every > 0 && every <= config_->max_iter()) || config_->snapshot_after_train() ||
         minutes_between_snapshots() > 0;
}

// Only rank 0 reads and writes snapshots, so the hosts need not share a disk.
std::optional<StoredState> Solver::find_state_to_resume() {
  check_options(options_);
  require_agreement(world_, {{"the solver", to_prototxt(config_.fields())},
                             {"--trace", options_.trace.empty() ? "" : "--trace"},
                             {"--weights", fmt::format("{}", fmt::join(options_.weights, ","))}});
  StoredState found;
  if (world_.is_root()) {
    if (plans_snapshots()) shelf_.claim();
    if (options_.resume) {
      found = shelf_.newest_complete().value_or(found);
      LOG_IF(INFO, found.path.empty()) << "Starting afresh, since there is no snapshot to resume";
    } else if (!options_.snapshot.empty()) {
      found = {options_.snapshot, read_solverstate(options_.snapshot)};
    } else if (plans_snapshots()) {
      shelf_.warn_of_earlier_run();
    }
  }
  return share_state(std::move(found));
}

std::optional<StoredState> Solver::share_state(StoredState found) {
  found.path = world_.all_gather(found.path)[0];
  if (found.path.empty()) return std::nullopt;
  const std::string header = world_.all_gather(header_of(found.state))[0];
  if (!world_.is_root()) CHECK(found.state.ParseFromString(header));
  return found;
}

void Solver::restore(const std::string& path) {
  if (path.empty()) fail("give the path of a .solverstate to restore.");
  const StoredState stored =
      *share_state(world_.is_root() ? StoredState{path, read_solverstate(path)} : StoredState());
  const auto seed = static_cast<std::uint64_t>(stored.state.random_seed());
  LOG_IF(WARNING, stored.state.has_random_seed() && seed != seed_)
      << "The snapshot's seed was " << seed << ", so the run goes on differently. To keep it, give "
      << "the snapshot as the solver is made.";
  restore(stored, false);
}

void Solver::restore(const StoredState& stored, bool is_newest) {
  const proto::SolverState& state = stored.state;
  at(stored.path, [&] {
    if (!world_.is_root()) return;
    const LoadedLayers layers = load_weights(stored.weights_path(), {&net_});
    log_loaded_layers(stored.weights_path(), layers);
    if (!layers.missing.empty()) {
      fail(
          "it has no weights for the layer \"{}\". Resume with the net that wrote it, or start "
          "from its .caffemodel with --weights.",
          layers.missing[0]);
    }
    LOG_IF(WARNING, !is_newest && !stored.has_own_weights())
        << stored.weights_path() << " is not the file that was written with this state.";
    optimizer_.restore(state);
    if (is_newest) shelf_.inherit(state);
  });
  net_.broadcast_weights();
  optimizer_.broadcast(net_);
  iteration_ = state.iter();
  saved_iteration_ = is_newest ? iteration_ : -1;
  schedule_.current_step = state.current_step();
  recent_losses_.assign(state.recent_loss().begin(), state.recent_loss().end());
  net_.seek(state.position());
  for (int i = 0; TestNet & test : test_nets_) {
    if (i < state.test_position_size()) test.net.seek(state.test_position(i++));
  }
  log_resumption(stored.path, state, world_.size(), net_.cursor().batch * config_->iter_size());
}

void Solver::start_snapshot() {
  take_all_reports();
  // All that was asked for until now is met by this one.
  if (Requests* const requests = options_.requests;
      requests != nullptr && requests->snapshot.exchange(false) && requests->stop)
    requests->snapshot = true;
  asked_.snapshot = false;
  saved_iteration_ = iteration_;
  saved_at_ = Clock::now();
  if (!world_.is_root()) return;

  shelf_.finish();  // So that the host holds one copy at a time.
  Snapshot snapshot;
  snapshot.weights = capture_weights(net_, config_->snapshot_diff());
  proto::SolverState& state = snapshot.state;
  state.set_iter(iteration_);
  state.set_current_step(schedule_.current_step);
  state.set_position(net_.cursor().position);
  state.set_random_seed(static_cast<std::int64_t>(seed_));
  for (const TestNet& test : test_nets_) state.add_test_position(test.net.cursor().position);
  state.mutable_recent_loss()->Assign(recent_losses_.begin(), recent_losses_.end());
  state.set_ranks(world_.size());
  state.set_batch(net_.cursor().batch * config_->iter_size());
  optimizer_.save(state);
  if (optimizer_.averages())
    optimizer_.with_average([&] { snapshot.averaged_weights = capture_weights(net_); });
  shelf_.put(std::move(snapshot));
  saved_at_ = Clock::now();
}

std::string Solver::snapshot() {
  start_snapshot();
  shelf_.finish();
  return shelf_.state_path(iteration_);
}

}  // namespace lockstep
