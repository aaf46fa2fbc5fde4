#include "core/progress_tracker.h"

#include <pthread.h>

#include <utility>

namespace lockstep::inline core {
namespace {

// Waits lie deep in devices, communicators and files, which need not know who watches them.
thread_local ProgressTracker* own_tracker = nullptr;

}  // namespace

constinit std::atomic<int> AbortDelay::count_ = 0;

BlockingScope::BlockingScope(WaitReason awaited, std::string_view what, int iteration)
    : awaited_(awaited), what_(what), iteration_(iteration) {
  if (own_tracker == nullptr) return;
  const std::lock_guard lock(own_tracker->mutex_);
  outer_ = std::exchange(own_tracker->innermost_, this);
  ++own_tracker->changes_;
}

BlockingScope::~BlockingScope() {
  if (own_tracker == nullptr) return;
  const std::lock_guard lock(own_tracker->mutex_);
  own_tracker->innermost_ = outer_;
  ++own_tracker->changes_;
}

int BlockingScope::current_iteration() {
  return own_tracker != nullptr ? own_tracker->iteration_.load() : -1;
}

void BlockingScope::set_iteration(int iteration) {
  if (own_tracker != nullptr) own_tracker->iteration_ = iteration;
}

ProgressTracker::ProgressTracker() {
  pthread_getcpuclockid(pthread_self(), &clock_);
  own_tracker = this;
}

ProgressTracker::~ProgressTracker() {
  if (own_tracker == this) own_tracker = nullptr;
}

Activity ProgressTracker::activity() const {
  const std::lock_guard lock(mutex_);
  if (innermost_ == nullptr) return {.iteration = iteration_};
  return {innermost_->awaited_, std::string(innermost_->what_), innermost_->iteration_};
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
                        (innermost_ != nullptr && innermost_->awaited_ == WaitReason::Nothing) ||
                        (innermost_ == nullptr && seconds > seen_seconds_ + kLeastSeconds);
  if (advanced) seen_seconds_ = seconds;
  return advanced;
}

}  // namespace lockstep::inline core
