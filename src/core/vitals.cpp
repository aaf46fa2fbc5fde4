#include "core/vitals.h"

#include <pthread.h>

#include <utility>

namespace lockstep {
namespace {

// Waits lie deep in devices, communicators and files, which need not know who watches them.
thread_local Vitals* own_vitals = nullptr;

}  // namespace

constinit std::atomic<int> Errand::count_ = 0;

Wait::Wait(Awaited awaited, std::string_view what, int iteration)
    : awaited_(awaited), what_(what), iteration_(iteration) {
  if (own_vitals == nullptr) return;
  const std::lock_guard lock(own_vitals->mutex_);
  outer_ = std::exchange(own_vitals->innermost_, this);
  ++own_vitals->changes_;
}

Wait::~Wait() {
  if (own_vitals == nullptr) return;
  const std::lock_guard lock(own_vitals->mutex_);
  own_vitals->innermost_ = outer_;
  ++own_vitals->changes_;
}

int Wait::current_iteration() { return own_vitals != nullptr ? own_vitals->iteration_.load() : -1; }

void Wait::set_iteration(int iteration) {
  if (own_vitals != nullptr) own_vitals->iteration_ = iteration;
}

Vitals::Vitals() {
  pthread_getcpuclockid(pthread_self(), &clock_);
  own_vitals = this;
}

Vitals::~Vitals() {
  if (own_vitals == this) own_vitals = nullptr;
}

Activity Vitals::activity() const {
  const std::lock_guard lock(mutex_);
  if (innermost_ == nullptr) return {.iteration = iteration_};
  return {innermost_->awaited_, std::string(innermost_->what_), innermost_->iteration_};
}

bool Vitals::has_advanced() {
  // A thread that is blocked still spends a little on signals.
  constexpr double kLeastSeconds = 0.005;
  timespec time{};
  clock_gettime(clock_, &time);
  const double seconds =
      static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  const std::lock_guard lock(mutex_);
  // A wait for nothing marks the code of a program that calls us, which we do not judge.
  const bool advanced = std::exchange(seen_changes_, changes_) != changes_ ||
                        (innermost_ != nullptr && innermost_->awaited_ == Awaited::Nothing) ||
                        (innermost_ == nullptr && seconds > seen_seconds_ + kLeastSeconds);
  if (advanced) seen_seconds_ = seconds;
  return advanced;
}

}  // namespace lockstep
