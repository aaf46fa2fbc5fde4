#include "solver/shelf.h"

#include <glog/logging.h>
#include <unistd.h>

#include <cmath>
#include <regex>

#include "core/error.h"
#include "core/text.h"
#include "formats/file.h"
#include "formats/snapshot_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::array kFileKinds{".solverstate", ".caffemodel", "_ema.caffemodel"};

// The files whose names are the prefix, "_iter_", a number and a match of `rest`, by that number.
std::multimap<int, std::string, std::greater<>> numbered_files(const fs::path& prefix,
                                                               const char* rest) {
  const std::regex form(fmt::format(R"(_iter_(\d{{1,10}}){})", rest));
  const std::string start = prefix.filename();
  std::multimap<int, std::string, std::greater<>> files;
  std::error_code error;
  const fs::path folder = fs::absolute(prefix).parent_path();
  for (const fs::path& file : fs::directory_iterator(folder, error)) {
    const std::string name = file.filename();
    if (!name.starts_with(start)) continue;
    const std::string ending = name.substr(start.size());
    if (std::smatch match; std::regex_match(ending, match, form))
      files.emplace(to_integer(match.str(1)).value_or(-1), prefix.string() + ending);
  }
  if (error && error != std::errc::no_such_file_or_directory)
    fail("cannot list {}: {}. Check its permissions.", folder.string(), error.message());
  return files;
}

}  // namespace

std::string StoredState::weights_path() const {
  const fs::path recorded = state.learned_net();
  const fs::path beside = fs::path(path).parent_path() / recorded.filename();
  std::error_code unknown;
  return fs::exists(beside, unknown) ? beside : recorded;
}

bool StoredState::has_own_weights() const {
  return !state.has_weights_checksum() ||
         file_checksum(weights_path(), "weights file") == state.weights_checksum();
}

Shelf::Shelf(const SolverConfig& config) : config_(config), prefix_(config.snapshot_prefix()) {}

std::string Shelf::path(int iteration, std::string_view kind) const {
  const bool is_hdf5 = config_->snapshot_format() == proto::SolverParameter::HDF5;
  return fmt::format("{}_iter_{}{}{}", prefix_.string(), iteration, kind, is_hdf5 ? ".h5" : "");
}

std::multimap<int, std::string, std::greater<>> Shelf::stored_states() const {
  return numbered_files(prefix_, R"(\.solverstate(\.h5)?)");
}

void Shelf::claim() {
  if (lock_) return;
  at(config_.place("snapshot_prefix") + ": snapshot_prefix", [&] {
    prepare_to_write(path(config_->max_iter(), kFileKinds.back()));
    try {
      lock_.emplace(prefix_.string() + ".lock",
                    fmt::format("another job (process {} on {})", getpid(), host_name()));
    } catch (const Error& error) {
      fail("{} Give each job a prefix of its own.", error.what());
    }
  });
  std::error_code ignored;
  for (const auto& [iteration, file] :
       numbered_files(prefix_, R"((_ema)?\.(solverstate|caffemodel)(\.h5)?\.\d+\.partial)"))
    fs::remove(file, ignored);
}

std::optional<StoredState> Shelf::newest_complete() const {
  for (const auto& [iteration, file] : stored_states()) {
    try {
      StoredState stored{file, read_solverstate(file)};
      if (!stored.has_own_weights())
        fail("{} is damaged, or has been changed.", stored.weights_path());
      if (!stored.state.has_weights_checksum()) read_caffemodel(stored.weights_path());
      return stored;
    } catch (const Error& error) {
      LOG(WARNING) << "Passing over the snapshot " << file << ": " << error.what();
    }
  }
  return std::nullopt;
}

void Shelf::warn_of_earlier_run() const {
  const auto states = stored_states();
  LOG_IF(WARNING, !states.empty()) << fmt::format(
      "{} is of an earlier run, whose snapshots this one may overwrite. --resume continues that "
      "run.",
      states.begin()->second);
}

void Shelf::inherit(const proto::SolverState& state) {
  own_ = {state.kept_iter().begin(), state.kept_iter().end()};
  if (state.has_best_iter()) best_ = {state.best_iter(), state.best_score()};
  thin_out();
}

void Shelf::put(Snapshot snapshot) {
  claim();
  finish();
  proto::SolverState& state = snapshot.state;
  const int iteration = state.iter();
  state.set_learned_net(path(iteration, ".caffemodel"));
  // After a return to an earlier state, the later snapshots are no longer this run's newest.
  own_.erase(own_.upper_bound(iteration), own_.end());
  if (best_ && best_->first > iteration) best_.reset();
  if (config_->snapshot_keep() > 0) own_.insert(iteration);
  state.mutable_kept_iter()->Assign(own_.begin(), own_.end());
  if (best_) {
    state.set_best_iter(best_->first);
    state.set_best_score(best_->second);
  }
  const char* const form = state.learned_net().ends_with(".h5") ? "HDF5" : "binary proto";
  LOG(INFO) << fmt::format("Snapshotting to {} file {}", form, state.learned_net());
  LOG_IF(INFO, snapshot.averaged_weights)
      << "Saving the averaged weights to " << path(iteration, "_ema.caffemodel");
  LOG(INFO) << fmt::format("Snapshotting solver state to {} file {}", form, state_path(iteration));
  std::promise<std::unique_ptr<Vitals>> started;
  std::future<std::unique_ptr<Vitals>> vitals = started.get_future();
  writing_ = std::async(
      std::launch::async,
      [this](auto promise, Snapshot own) {
        promise.set_value(std::make_unique<Vitals>());
        write(std::move(own));
      },
      std::move(started), std::move(snapshot));
  writer_ = vitals.get();
}

// The state goes last, so that one that exists has its weights.
void Shelf::write(Snapshot snapshot) const {
  proto::SolverState& state = snapshot.state;
  write_snapshot_file(state.learned_net(), snapshot.weights);
  state.set_weights_checksum(file_checksum(state.learned_net(), "weights file"));
  if (snapshot.averaged_weights)
    write_snapshot_file(path(state.iter(), "_ema.caffemodel"), *snapshot.averaged_weights);
  const std::string last = state_path(state.iter());
  write_snapshot_file(last, std::move(state));
}

void Shelf::check() {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    finish();
}

// The writer's progress counts as this thread's.
void Shelf::await_writer() {
  const auto is_done = [&] {
    return writing_.wait_for(std::chrono::milliseconds(100)) == std::future_status::ready;
  };
  while (writing_.valid() && !is_done()) {
    const std::string file = writer_->activity().what;
    const Wait wait(Awaited::Snapshot, file);
    while (!writer_->has_advanced() && !is_done()) continue;
  }
}

void Shelf::finish() {
  if (!writing_.valid()) return;
  await_writer();
  writing_.get();
  thin_out();
}

void Shelf::note_test(int iteration, float score) {
  if (!own_.contains(iteration) || std::isnan(score) || (best_ && score <= best_->second)) return;
  best_ = {iteration, score};
  if (!writing_.valid()) thin_out();
}

void Shelf::thin_out() {
  if (config_->snapshot_keep() == 0) return;
  const std::vector<int> all(own_.begin(), own_.end());
  for (int i = 0; i < std::ssize(all) - config_->snapshot_keep(); ++i) {
    if (best_ && all[i] == best_->first) continue;
    std::error_code ignored;
    for (const char* kind : kFileKinds) fs::remove(path(all[i], kind), ignored);
    own_.erase(all[i]);
  }
}

}  // namespace lockstep
