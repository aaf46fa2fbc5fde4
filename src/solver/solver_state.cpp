// When a solver takes a snapshot, and the header's fields: the counters, the seed and the nets'
// places. CheckpointManager moves the tensors.
#include <fmt/ranges.h>
#include <glog/logging.h>

#include "distributed/agreement.h"
#include "net/class_names.h"
#include "solver/log_lines.h"
#include "solver/solver.h"

namespace lockstep::inline solver {
namespace {

namespace fs = std::filesystem;

void check_options(const SolverOptions& options) {
  if (options.snapshot.empty()) return;
  if (options.resume)
    fail("give --snapshot to name a snapshot or --resume for the newest, but not both.");
  if (!options.weights.empty())
    fail("give --snapshot to resume a run or --weights to start from a model, but not both.");
}

proto::SolverState::CarriedByNet gather_carried(ProcessGroup& world,
                                                const proto::CarriedState& own) {
  const std::vector<std::string> by_rank = world.all_gather(own.SerializeAsString());
  proto::SolverState::CarriedByNet all;
  if (std::ranges::all_of(by_rank, &std::string::empty)) return all;
  for (const std::string& bytes : by_rank) CHECK(all.add_rank()->ParseFromString(bytes));
  return all;
}

}  // namespace

bool Solver::plans_snapshots() const {
  return config_->snapshot() > 0 || config_->snapshot_after_train() ||
         config_->snapshot_minutes() > 0 || (!config_->has_snapshot_minutes() && options_.resume);
}

bool Solver::is_snapshot_overdue() const {
  const double minutes = config_->has_snapshot_minutes() ? config_->snapshot_minutes()
                                                         : options_.default_snapshot_minutes;
  const std::chrono::duration<double, std::ratio<60>> elapsed = Clock::now() - saved_at_;
  return world_.is_root() && plans_snapshots() && minutes > 0 && elapsed.count() >= minutes;
}

std::optional<StoredState> Solver::find_state_to_resume() {
  check_options(options_);
  require_agreement(world_, {{"the solver", to_prototxt(config_.fields())},
                             {"--trace", options_.trace.empty() ? "" : "--trace"},
                             {"--weights", fmt::format("{}", fmt::join(options_.weights, ","))}});
  std::optional<StoredState> found;
  bool is_last = options_.resume;
  if (world_.is_root()) {
    if (plans_snapshots()) checkpoints_.lock();
    if (options_.resume) {
      found = find_snapshot_to_resume(config_.snapshot_prefix(), given_weights());
      LOG_IF(INFO, !found) << "Starting afresh, since there is no snapshot to resume";
    } else if (!options_.snapshot.empty()) {
      found = StoredState::read(options_.snapshot);
    } else if (plans_snapshots()) {
      is_last = !fs::exists(latest_snapshot_file(config_.snapshot_prefix()));
    }
  }
  is_last_under_prefix_ = all_gather<int>(world_, is_last)[0] != 0;
  return share_state(std::move(found));
}

std::optional<StoredState> Solver::share_state(std::optional<StoredState> found) {
  found = broadcast_header(world_, std::move(found));
  const std::string_view type = optimizer_settings_.type_name();
  if (found && found->header.has_solver_type() && found->header.solver_type() != type) {
    fail(
        "{0} holds the history of {1}, which {2} cannot take over. Set type: \"{1}\" to go on, or "
        "start a new run with --weights {3}.",
        found->path, found->header.solver_type(), type, found->weights_list());
  }
  return found;
}

void Solver::restore(const std::string& path) {
  if (path.empty()) fail("give the path of a .solverstate to restore.");
  const StoredState stored =
      *share_state(world_.is_root() ? std::optional(StoredState::read(path)) : std::nullopt);
  const std::uint64_t seed = known_seed(stored.header).value_or(seed_);
  if (std::exchange(seed_, seed) != seed) {
    LOG(INFO) << "Random seed: " << seed;
    for (NetRunner* runner : runners()) runner->reseed({seed});
  }
  restore(stored, false);
}

void Solver::restore(const StoredState& stored, bool continues_run) {
  const proto::SolverState& state = stored.header;
  if (state.base_size() > 0) load_base(stored);
  OptimizerState<StoredTensors> tensors;
  const auto on_root = [&](const std::function<void()>& body) {
    at(stored.path, [&] { net_.parameters().on_root(optimizer_.arenas(), body); });
  };
  on_root([&] {
    tensors = checkpoints_.load(stored, net_, optimizer_settings_.history_form(), continues_run);
  });
  optimizer_.restart();
  on_root([&] { optimizer_.restore(state, tensors); });
  resume_classes(net_, world_);
  net_.parameters().broadcast();
  optimizer_.broadcast();
  for (int i = 0; NetRunner * runner : runners()) {
    const bool has_position = i > 0 && i <= state.test_position_size();
    runner->loader().seek(i == 0         ? state.position()
                          : has_position ? state.test_position(i - 1)
                                         : 0);
    std::vector<proto::CarriedState> by_rank;
    if (i < state.carried_size())
      by_rank.assign(state.carried(i).rank().begin(), state.carried(i).rank().end());
    at(stored.path, [&] { runner->resume(by_rank); });
    ++i;
  }
  drop_bookmarks();
  iteration_ = first_iteration_ = state.iter();
  is_last_under_prefix_ = continues_run;
  parent_run_ = state.run();
  recent_losses_.assign(state.recent_loss().begin(), state.recent_loss().end());
  std::error_code unknown;
  const bool is_saved =
      continues_run || fs::equivalent(stored.path, checkpoints_.paths(iteration_).state, unknown);
  saved_iteration_ = all_gather(world_, is_saved ? iteration_ : -1)[0];
  log_resumption(stored.path, state, world_.size(), runner_.cursor().batch * config_->iter_size());
}

// Returns whether nobody has asked for this snapshot, and only the default interval has passed.
bool Solver::take_snapshot_request() {
  const bool was_asked = std::exchange(votes_.snapshot, false);
  bool has_own_request = false;
  if (StopFlags* const requests = options_.requests; requests != nullptr) {
    has_own_request = requests->snapshot.exchange(false);
    // A stop that this rank has not acted on yet needs a later snapshot.
    if (has_own_request && requests->stop) requests->snapshot = true;
  }
  return was_asked && !has_own_request && !votes_.stop && !config_->has_snapshot_minutes() &&
         is_snapshot_overdue() && !is_due(config_->snapshot()) && iteration_ != config_->max_iter();
}

proto::SolverState Solver::state_of_nets() {
  proto::SolverState state;
  for (NetRunner* runner : runners()) {
    const Bookmark place = bookmarks_.contains(runner) ? bookmarks_.at(runner) : Bookmark(*runner);
    runner == &runner_ ? state.set_position(place.position)
                       : state.add_test_position(place.position);
    *state.add_carried() = gather_carried(world_, place.carried);
  }
  return state;
}

void Solver::start_snapshot() {
  take_all_metrics();
  proto::SolverState header = state_of_nets();
  const bool is_periodic = take_snapshot_request();
  net_.parameters().on_root(optimizer_.arenas(), [&] {
    header.set_iter(iteration_);
    header.set_current_step(schedule_.steps_taken(iteration_ - 1));
    header.set_solver_type(std::string(optimizer_settings_.type_name()));
    header.set_random_seed(static_cast<std::int64_t>(seed_));
    header.mutable_recent_loss()->Assign(recent_losses_.begin(), recent_losses_.end());
    header.set_ranks(world_.size());
    header.set_batch(runner_.cursor().batch * config_->iter_size());
    OptimizerState<LazyTensors> optimizer = optimizer_.save(header);
    NamedWeights weights = named_weights(net_, config_->snapshot_diff());
    if (is_safetensors(config_->snapshot_format())) {
      leave_out(weights, net_, &Parameter::is_base);
      header.mutable_base()->Add(base_files_.begin(), base_files_.end());
    }
    checkpoints_.save({std::move(header), std::move(weights), std::move(optimizer),
                       net_.parameters().has_shares()},
                      is_periodic);
  });
  is_last_under_prefix_ = true;
  saved_iteration_ = iteration_;
  saved_at_ = Clock::now();
}

std::string Solver::snapshot() {
  votes_ = {};
  start_snapshot();
  checkpoints_.finish();
  return checkpoints_.paths(iteration_).state;
}

}  // namespace lockstep::inline solver
