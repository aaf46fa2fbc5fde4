#include "solver/checkpoint_manager.h"

#include <glog/logging.h>
#include <unistd.h>

#include <cmath>
#include <random>
#include <ranges>
#include <thread>

#include "core/error.h"
#include "io/file.h"
#include "io/move_aside.h"
#include "net/weights.h"
#include "solver/log_lines.h"

namespace lockstep::inline solver {
namespace {

namespace fs = std::filesystem;

// Whether the state's stamp names this job of this run, and the snapshot's files of weights are
// either missing or unchanged.
bool is_written_by(RunId run, std::int64_t job_time, const SnapshotPaths& paths) {
  const auto is_unchanged = [](const std::string& file, std::uint32_t checksum) {
    std::error_code unknown;
    return !fs::exists(file, unknown) || file_checksum(file, "weights file") == checksum;
  };
  const SnapshotStamp stamp = read_stamp(paths.state);
  try {
    return stamp.run == run && stamp.time == job_time &&
           is_unchanged(paths.weights, stamp.weights_checksum) &&
           is_unchanged(paths.averaged_weights, stamp.average_checksum);
  } catch (const Error&) {
    return false;
  }
}

// The second attempt is for a folder that is being removed during the first.
void with_second_attempt(const std::function<void()>& attempt,
                         const std::function<bool()>& may_help) {
  try {
    return attempt();
  } catch (const Error&) {
    if (!may_help()) throw;
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  attempt();
}

void log_saving(const SnapshotPaths& paths, bool has_average) {
  const char* const form = paths.format == proto::SolverParameter::SAFETENSORS ? "safetensors"
                           : paths.format == proto::SolverParameter::HDF5      ? "HDF5"
                                                                               : "binary proto";
  LOG(INFO) << fmt::format("Snapshotting to {} file {}", form, paths.weights);
  LOG_IF(INFO, has_average) << "Saving the averaged weights to " << paths.averaged_weights;
  LOG(INFO) << fmt::format("Snapshotting solver state to {} file {}", form, paths.state);
}

}  // namespace

CheckpointManager::CheckpointManager(const SolverConfig& config)
    : config_(config), prefix_(config.snapshot_prefix()), staging_(prefix_ + ".partial") {
  start_run();
}

void CheckpointManager::lock() {
  if (lock_ && lock_->is_held()) return;
  at(config_.place("snapshot_prefix") + ": snapshot_prefix", [&] {
    prepare_to_write(paths(config_->max_iter()).averaged_weights);
    try {
      lock_.emplace(prefix_ + ".lock",
                    fmt::format("another job (process {} on {})", getpid(), host_name()));
    } catch (const Error& error) {
      fail("{} Give each job a prefix of its own.", error.what());
    }
    commit();
  });
}

void CheckpointManager::start_run() {
  finish();
  std::random_device entropy;
  run_ = std::uniform_int_distribution<RunId>(kUnknownRun + 1)(entropy);
  started_at_ = std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  kept_.clear();
  best_.reset();
}

void CheckpointManager::continue_run(const proto::SolverState& state) {
  if (state.has_best_iter()) best_ = {state.best_iter(), state.best_score()};
  if (state.run() == kUnknownRun) return;
  run_ = state.run();
  for (const ListedSnapshot& snapshot : list_snapshots(prefix_)) {
    if (snapshot.stamp.run != run_ || snapshot.iteration > state.iter()) continue;
    const bool is_periodic = std::ranges::count(state.periodic_iter(), snapshot.iteration) > 0;
    kept_.emplace(snapshot.iteration, Kept{snapshot.paths, snapshot.stamp.time, is_periodic});
  }
  // A test after this snapshot may have found a better one, and pruned the best that it names.
  if (best_ && !kept_.contains(best_->first)) best_.reset();
}

OptimizerState<StoredTensors> CheckpointManager::load(const StoredState& stored, Net& net,
                                                      HistoryForm form, bool continues_run) {
  const LoadedLayers layers = load_weights(stored.weights_path(), {&net});
  log_loaded_layers(stored.weights_path(), layers);
  if (!layers.missing.empty()) {
    fail(
        "it has no weights for the layer \"{}\". Resume with the net that wrote it, or start a new "
        "run with --weights {}.",
        layers.missing[0], stored.weights_list());
  }
  OptimizerState<StoredTensors> optimizer = stored.open(named_weights(net), form);
  continues_run ? continue_run(stored.header) : start_run();
  return optimizer;
}

void CheckpointManager::save(Snapshot snapshot, bool is_periodic) {
  finish();  // First, so that the host holds one copy of the tensors at a time.
  const int iteration = snapshot.header.iter();
  const SnapshotPaths own = paths(iteration);
  const bool streams = snapshot.is_streamed(own.format);
  SnapshotWriter writer(std::move(snapshot), own.format);
  const auto has_lost_folder = [&] {
    std::error_code unknown;
    return !fs::exists(fs::absolute(prefix_).parent_path(), unknown);
  };
  with_second_attempt([&] { lock(); }, has_lost_folder);
  kept_.insert_or_assign(iteration, Kept{own, started_at_, is_periodic});
  stamp(writer.state);
  log_saving(own, writer.write_averaged_weights != nullptr);
  if (!streams) return start_background(std::move(writer));
  write(writer);
  start_background(std::nullopt);
}

// Records which run this is and what it keeps, for the job that continues it.
void CheckpointManager::stamp(proto::SolverState& state) const {
  state.set_learned_net(paths(state.iter()).weights);
  state.set_run(run_);
  state.set_time(started_at_);
  for (const auto& [iteration, kept] : kept_) {
    if (kept.is_periodic) state.add_periodic_iter(iteration);
  }
  if (best_) {
    state.set_best_iter(best_->first);
    state.set_best_score(best_->second);
  }
}

void CheckpointManager::note_test(int iteration, float score) {
  if (!kept_.contains(iteration) || std::isnan(score) || (best_ && score < best_->second)) return;
  if (!std::exchange(best_, {{iteration, score}}) || config_->snapshot_keep() == 0) return;
  finish();
  start_background(std::nullopt);
}

std::string CheckpointManager::tested_weights(const Kept& kept) const {
  return config_->ema_decay() > 0 ? kept.paths.averaged_weights : kept.paths.weights;
}

std::optional<std::string> CheckpointManager::best_weights() const {
  if (!best_ || !kept_.contains(best_->first)) return std::nullopt;
  return tested_weights(kept_.at(best_->first));
}

std::optional<std::string> CheckpointManager::newest_weights() const {
  return kept_.empty() ? std::nullopt : std::optional(tested_weights(kept_.rbegin()->second));
}

std::vector<CheckpointManager::Kept> CheckpointManager::take_surplus() {
  const int keep = config_->snapshot_keep() > 0 ? config_->snapshot_keep() : INT_MAX;
  int room = keep;
  int periodic_room = std::min(keep, kPeriodicSnapshotsKept);
  std::vector<Kept> surplus;
  for (const std::map all = kept_; const auto& [iteration, kept] : std::views::reverse(all)) {
    const bool has_room = (kept.is_periodic ? periodic_room-- : room--) > 0;
    if (has_room || (keep != INT_MAX && best_ && iteration == best_->first)) continue;
    surplus.push_back(kept);
    kept_.erase(iteration);
  }
  return surplus;
}

void CheckpointManager::start_background(std::optional<SnapshotWriter> writer) {
  std::promise<std::unique_ptr<ProgressTracker>> started;
  std::future<std::unique_ptr<ProgressTracker>> tracker = started.get_future();
  background_ = std::async(
      std::launch::async,
      [this, surplus = take_surplus()](auto promise, std::optional<SnapshotWriter> own) {
        promise.set_value(std::make_unique<ProgressTracker>());
        if (own) write(*own);
        prune(surplus);
      },
      std::move(started), std::move(writer));
  background_progress_ = tracker.get();
}

void CheckpointManager::check() {
  if (background_.valid() &&
      background_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    finish();
}

void CheckpointManager::finish() {
  await_background();
  if (background_.valid()) background_.get();
}

// To the watchdog, the background thread's progress counts as this thread's.
void CheckpointManager::await_background() {
  const auto is_done = [&] {
    return background_.wait_for(std::chrono::milliseconds(100)) == std::future_status::ready;
  };
  while (background_.valid() && !is_done()) {
    const std::string file = background_progress_->activity().what;
    const BlockingScope wait(WaitReason::Snapshot, file);
    while (!background_progress_->has_advanced() && !is_done()) continue;
  }
}

fs::path CheckpointManager::staged(const fs::path& path) const {
  return staging_ / path.filename();
}

void CheckpointManager::write(SnapshotWriter& writer) const {
  const auto attempt = [&] {
    try {
      stage(writer);
      commit();
      if (!fs::exists(writer.state.learned_net()))
        fail("{} was removed as it was written.", writer.state.learned_net());
    } catch (const Error&) {
      // A snapshot that is staged whole stays, for the next job to commit.
      std::error_code ignored;
      if (!fs::exists(staged(latest_snapshot_file(prefix_)), ignored))
        fs::remove_all(staging_, ignored);
      throw;
    }
  };
  with_second_attempt(attempt, [] { return true; });
}

void CheckpointManager::stage(SnapshotWriter& writer) const {
  proto::SolverState& state = writer.state;
  const SnapshotPaths own = paths(state.iter());
  prepare_to_write(staged(own.weights));
  writer.write_weights(staged(own.weights));
  state.set_weights_checksum(file_checksum(staged(own.weights), "weights file"));
  state.set_average_checksum(0);  // A stamp has all its fields.
  if (writer.write_averaged_weights) {
    writer.write_averaged_weights(staged(own.averaged_weights));
    state.set_average_checksum(file_checksum(staged(own.averaged_weights), "weights file"));
  }
  writer.write_state(staged(own.state), state);
  LatestSnapshot{run_, state.iter(), own.format}.write(staged(latest_snapshot_file(prefix_)));
}

// The staged `<prefix>.latest` says that the snapshot is whole, so it moves last. The weights move
// first, so if they have left, the earlier files have too.
void CheckpointManager::commit() const {
  const BlockingScope wait(WaitReason::File, staging_.native());
  const std::string latest_file = latest_snapshot_file(prefix_);
  std::error_code ignored;
  if (const auto latest = LatestSnapshot::read(staged(latest_file))) {
    const SnapshotPaths own = latest->paths(prefix_);
    if (fs::exists(staged(own.weights), ignored) && !is_written_by(run_, started_at_, own))
      move_aside({own.state, own.weights, own.averaged_weights}, prefix_ + ".earlier");
    for (const std::string& file : {own.weights, own.averaged_weights, own.state, latest_file}) {
      if (fs::exists(staged(file), ignored)) move_file(staged(file), file);
    }
  }
  fs::remove_all(staging_, ignored);
}

// The state goes last, so that what a kill leaves is still known to be this run's.
void CheckpointManager::prune(const std::vector<Kept>& surplus) const {
  for (const Kept& kept : surplus) {
    const SnapshotPaths& own = kept.paths;
    const BlockingScope wait(WaitReason::File, own.state);
    if (!is_written_by(run_, kept.job_time, own)) continue;
    std::error_code ignored;
    for (const std::string& file : {own.averaged_weights, own.weights, own.state})
      fs::remove(file, ignored);
  }
}

}  // namespace lockstep::inline solver
