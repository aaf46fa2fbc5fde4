#include "core/progress_tracker.h"

#include <pthread.h>

#include <utility>

namespace lockstep::inline core {
namespace {

// Waits lie deep in devices, process groups and files, which need not know who watches them.
thread_local ProgressTracker* own_tracker = nullptr;

}  // namespace

constinit std::atomic<int> AbortDelay::count_ = 0;

BlockingScope::BlockingScope(WaitReason awaited, std::string_view what, int iteration)
    : wait_{awaited, what, iteration} {
  if (own_tracker != nullptr) outer_ = own_tracker->exchange_wait(&wait_);
}

BlockingScope::~BlockingScope() {
  if (own_tracker != nullptr) own_tracker->exchange_wait(outer_);
}

int BlockingScope::current_iteration() {
  return own_tracker != nullptr ? own_tracker->iteration() : -1;
}

void BlockingScope::set_iteration(int iteration) {
  if (own_tracker != nullptr) own_tracker->set_iteration(iteration);
}

ProgressTracker::ProgressTracker() {
  pthread_getcpuclockid(pthread_self(), &clock_);
  own_tracker = this;
}

ProgressTracker::~ProgressTracker() {
  if (own_tracker == this) own_tracker = nullptr;
}

const ActivityView* ProgressTracker::exchange_wait(const ActivityView* wait) {
  const std::lock_guard lock(mutex_);
  ++changes_;
  return std::exchange(innermost_, wait);
}

Activity ProgressTracker::activity() const {
  const std::lock_guard lock(mutex_);
  if (innermost_ == nullptr) return {.iteration = iteration_};
  return {innermost_->awaited, std::string(innermost_->what), innermost_->iteration};
}

bool ProgressTracker::has_advanced() {
  // A thread that is blocked still spends a little on signals.
  constexpr double kLeastSeconds = 0.005;
  timespec time{};
  clock_gettime(clock_, &time);
  const double seconds =
      static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  const std::lock_guard lock(mutex_);
  // A wait for nothing marks the code of a program that calls us, which we do not judge.
  const bool advanced = std::exchange(seen_changes_, changes_) != changes_ ||
                        (innermost_ != nullptr && innermost_->awaited == WaitReason::Nothing) ||
                        (innermost_ == nullptr && seconds > seen_seconds_ + kLeastSeconds);
  if (advanced) seen_seconds_ = seconds;
  return advanced;
}

}  // namespace lockstep::inline core
