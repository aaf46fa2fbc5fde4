// Decides how many threads compute, from how long they wait for threads that have lost their core.
#pragma once

#include <chrono>

namespace lockstep::cpu {

// OpenMP's threads spin while they wait for one another. If other programs want their cores, every
// parallel region then lasts a time slice of the scheduler, and fewer threads are faster.
//
// So the throttle halves the threads once stalls take a large part of their time. Only a trial can
// tell that the cores are free again: it doubles the threads after a pause, which grows with each
// trial that fails.
class ConcurrencyThrottle {
 public:
  using Clock = std::chrono::steady_clock;

  // How many threads should divide that many shares among them.
  int threads_for(int shares, Clock::time_point now);
  // Reports a region of several threads, and how much of its length was a stall.
  void record(Clock::time_point start, Clock::duration length, Clock::duration stall);

 private:
  static constexpr std::chrono::milliseconds kShortestPause{50};

  int shares_each_ = 1;
  Clock::duration excess_{};  // The recent stalls, less what is tolerated.
  Clock::duration pause_ = kShortestPause;
  Clock::time_point next_trial_;
};

}  // namespace lockstep::cpu
