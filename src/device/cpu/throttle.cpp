#include "device/cpu/throttle.h"

#include <algorithm>

#include "core/portable.h"

namespace lockstep::cpu {
namespace {

// With more stalls, half of the threads do as well, since no net gains quite twice from twice as
// many.
constexpr int kToleratedPercent = 40;
// A few time slices, so that a short burst of another program changes nothing.
constexpr std::chrono::milliseconds kMostExcess(15);
constexpr std::chrono::milliseconds kLongestPause(3200);

}  // namespace

int ConcurrencyThrottle::threads_for(int shares, Clock::time_point now) {
  if (now >= next_trial_) {
    shares_each_ = std::max(shares_each_ / 2, 1);
    pause_ = std::max<Clock::duration>(pause_ / 2, kShortestPause);
    next_trial_ = now + pause_;
  }
  return static_cast<int>(divide_up(shares, shares_each_));
}

void ConcurrencyThrottle::record(Clock::time_point start, Clock::duration length,
                                 Clock::duration stall) {
  excess_ = std::max(excess_ + stall - length * kToleratedPercent / 100, Clock::duration{});
  if (excess_ < kMostExcess) return;
  excess_ = {};
  shares_each_ *= 2;
  pause_ = std::min<Clock::duration>(4 * pause_, kLongestPause);
  next_trial_ = start + length + pause_;
}

}  // namespace lockstep::cpu
