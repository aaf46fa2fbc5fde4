// How a run ends early without losing its work: on request, or for a bad sample.
#include <glog/logging.h>

#include "solver/solver.h"

namespace lockstep::inline solver {

Solver::StopVotes Solver::own_votes() const {
  if (options_.poll) options_.poll();
  const StopFlags* const requests = options_.requests;
  // A signal that asks for both sets the stop last, so that is read first.
  const bool stop = requests != nullptr && requests->stop;
  return {(requests != nullptr && requests->snapshot) || is_snapshot_overdue(), stop};
}

// For when no training pass carries them. Returns whether to stop.
bool Solver::exchange_requests() {
  if (options_.requests == nullptr) return false;
  for (const StopVotes& asked : all_gather(world_, own_votes()))
    votes_ = {votes_.snapshot || asked.snapshot, votes_.stop || asked.stop};
  return votes_.stop;
}

void Solver::meet_requests() {
  const bool is_wanted = votes_.snapshot || (votes_.stop && config_->snapshot_after_train());
  if (is_wanted && has_unsaved_work()) start_snapshot();
  checkpoints_.finish();
  stop_signal_ = 0;
  // With this exchange, no rank leaves before the snapshot is whole.
  if (votes_.stop)
    stop_signal_ = std::ranges::max(all_gather<int>(world_, options_.requests->signal));
}

bool Solver::check_requests() {
  votes_ = {};
  exchange_requests();
  meet_requests();
  return votes_.stop;
}

// The saving waits until here, since a test has the average of the weights in their place. The
// bookmarks then stay, so that any further snapshot of this iteration is the same.
void Solver::with_input_guards(const std::function<void()>& body) {
  const auto remove_guards = [&] {
    for (NetRunner* runner : runners()) runner->loader().input_guard = nullptr;
    timeline_ = nullptr;
  };
  for (NetRunner* runner : runners())
    runner->loader().input_guard = std::bind_front(&Solver::guard_input, this);
  try {
    body();
  } catch (...) {
    remove_guards();
    std::exchange(has_bad_input_, false) ? save_last_good_iteration() : drop_bookmarks();
    throw;
  }
  remove_guards();
}

// The ranks agree before any of them starts the pass, which could then not be undone.
void Solver::guard_input(const std::function<void()>& step) {
  std::exception_ptr own_fault;
  std::string message;
  try {
    step();
  } catch (const std::exception& error) {
    own_fault = std::current_exception();
    message = fmt::format("rank {} ({}): {}", world_.rank(), host_name(), error.what());
  }
  has_bad_input_ = holds_on_any_rank(own_fault != nullptr);
  if (!has_bad_input_) return;
  executor_.compute().synchronize();
  std::vector<std::string> messages = world_.all_gather(message);
  if (own_fault) std::rethrow_exception(own_fault);
  std::erase(messages, "");
  throw Error(messages[0]);
}

// It does not wait for a GPU, which goes on with the last pass. But a late rank may be waiting for
// a collective of that pass, and the CPU works only while its host asks about it.
bool Solver::holds_on_any_rank(bool holds) {
  if (world_.size() == 1) return holds;
  executor_.compute().record(*enqueued_);
  bool is_idle = false;
  executor_.measured(
      {.timeline = timeline_}, "the other ranks' data", Timeline::Kind::Waiting, StreamId::Compute,
      [&] { holds = world_.any(holds, [&] { is_idle = is_idle || enqueued_->reached(); }); });
  return holds;
}

void Solver::save_last_good_iteration() {
  take_all_metrics();  // These throw if the last iteration was not good.
  statistics_.restore();
  try {
    if (plans_snapshots() && has_unsaved_work()) start_snapshot();
    checkpoints_.finish();
  } catch (const Error& error) {
    LOG(ERROR) << "The last good iteration cannot be saved: " << error.what();
  }
  world_.barrier();  // A rank that fails ends the job, so none does before this.
}

void Solver::return_to_bookmarks() {
  for (const auto& [runner, bookmark] : std::exchange(bookmarks_, {})) {
    runner->loader().seek(bookmark.position);
    runner->rewind(bookmark.carried);
  }
  statistics_.restore();
}

void Solver::drop_bookmarks() {
  bookmarks_.clear();
  statistics_.discard();
}

}  // namespace lockstep::inline solver
