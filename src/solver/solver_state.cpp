// How a solver starts, afresh or from a snapshot, and what it saves.
#include <fmt/ranges.h>
#include <glog/logging.h>

#include <random>

#include "comm/agreement.h"
#include "core/text.h"
#include "formats/file.h"
#include "formats/snapshot_files.h"
#include "net/memory_budget.h"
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

// HDF5 takes a name as a path, and would tidy it.
void check_names_suit_hdf5(const Net& net) {
  for (const auto& [key, layer] : net.parameters().layers()) {
    const std::string path = "/" + key.first + "/";
    if (key.second == 0 && path.find("//") == std::string::npos &&
        path.find("/./") == std::string::npos)
      continue;
    fail("{}: an HDF5 snapshot cannot hold it under this name. Give it a plain name of its own.",
         net.description().layers[layer].place());
  }
}

}  // namespace

Solver::TestNet::TestNet(TestPlan plan, Solver& solver)
    : net(std::move(plan.net), solver.net_settings(false, !plan.iterations), solver.executor_,
          solver.world_, &solver.net_),
      iterations(plan.iterations) {}

Solver::Solver(SolverConfig config, const Rank& rank, SolverOptions options)
    : config_(std::move(config)),
      options_(std::move(options)),
      rank_(rank),
      world_(rank.world),
      schedule_(config_),
      optimizer_settings_(config_),
      shelf_(config_),
      resumed_(find_state_to_resume()),
      seed_(choose_seed()),
      description_(config_.training_net(options_.train_state)),
      executor_(*rank.device, rank.collectives.get(),
                precision_for(config_.fields(), description_, *rank.device),
                config_->deterministic()),
      net_(std::move(description_), net_settings(true, false), executor_, world_),
      optimizer_(optimizer_settings_, net_, executor_),
      monitor_(rank, net_, options_.log_dir, options_.trace),
      reports_(net_, executor_),
      progress_(world_.is_root()) {
  log_training_setup(net_, world_.size(), config_->iter_size(), config_->max_iter());
  log_likely_mistakes(config_, net_);
  LOG_IF(WARNING, !plans_snapshots())
      << "This run will save nothing. Set snapshot, snapshot_minutes or snapshot_after_train.";
  for (TestPlan& plan : config_.test_plans()) {
    const TestNet& test = test_nets_.emplace_back(std::move(plan), *this);
    log_test_setup(static_cast<int>(test_nets_.size()) - 1, test.net, test.iterations);
    if (test.iterations || test.net.epoch_size()) continue;
    LOG(WARNING) << "Not testing: a net without a data set needs test_iter.";
    test_nets_.pop_back();
  }
  if (plans_snapshots() && config_->snapshot_format() == proto::SolverParameter::HDF5)
    check_names_suit_hdf5(net_);

  plan_memory();

  // No snapshot holds the layers that only a test net has.
  const auto has_own_weights = [](const TestNet& test) {
    return test.net.parameters().floats() > 0;
  };
  if (!resumed_ || std::ranges::any_of(test_nets_, has_own_weights)) load_given_weights();
  if (const auto stored = std::exchange(resumed_, std::nullopt)) {
    restore(*stored);
  } else {
    // Fillers agree everywhere, but for the last bit of a logarithm on another processor.
    net_.broadcast_weights();
    optimizer_.restart_average();
  }
}

std::vector<Net*> Solver::test_nets() {
  std::vector<Net*> nets;
  for (TestNet& test : test_nets_) nets.push_back(&test.net);
  return nets;
}

void Solver::plan_memory() {
  const MemoryBudget budget(net_, {.work = Work::Update, .keeps_all = debugs()}, test_nets(),
                            optimizer_.bytes());
  budget.require_within(rank_.memory_bytes);
  LOG(INFO) << budget.summary();
  budget.reserve(executor_);
}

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

std::uint64_t Solver::choose_seed() {
  std::int64_t seed = config_->random_seed();
  const bool resumes = resumed_ && resumed_->state.has_random_seed();
  if (seed < 0) seed = resumes ? resumed_->state.random_seed() : std::random_device()();
  world_.broadcast(std::as_writable_bytes(std::span(&seed, 1)));
  LOG(INFO) << "Random seed: " << seed;
  LOG_IF(WARNING, resumes && seed != resumed_->state.random_seed())
      << "The snapshot's seed was " << resumed_->state.random_seed()
      << ", so the run goes on differently.";
  return seed;
}

NetSettings Solver::net_settings(bool training, bool whole_epochs) const {
  NetSettings settings = config_.net_settings(rank_, training, options_.net);
  settings.key = {seed_};
  settings.whole_epochs = whole_epochs;
  return settings;
}

void Solver::load_given_weights() {
  std::vector<Net*> nets = test_nets();
  nets.insert(nets.begin(), &net_);
  const auto listed = comma_list(fmt::format("{}", fmt::join(config_->weights(), ",")));
  for (const std::string& path : options_.weights.empty() ? listed : options_.weights) {
    log_loaded_layers(path, load_weights(path, nets));
    require_same_weights(world_, path);
  }
}

void Solver::restore(const std::string& path) {
  if (path.empty()) fail("give the path of a .solverstate to restore.");
  const StoredState stored =
      *share_state(world_.is_root() ? StoredState{path, read_solverstate(path)} : StoredState());
  const auto seed = static_cast<std::uint64_t>(stored.state.random_seed());
  LOG_IF(WARNING, stored.state.has_random_seed() && seed != seed_)
      << "The snapshot's seed was " << seed << ", so the run goes on differently. To keep it, give "
      << "the snapshot as the solver is made.";
  restore(stored);
}

void Solver::restore(const StoredState& stored) {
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
    LOG_IF(WARNING, !options_.resume && !stored.has_own_weights())
        << stored.weights_path() << " is not the file that was written with this state.";
    optimizer_.restore(state);
    if (options_.resume) shelf_.inherit(state);
  });
  net_.broadcast_weights();
  optimizer_.broadcast(net_);
  iteration_ = state.iter();
  if (options_.resume) saved_iteration_ = iteration_;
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
