#include "runtime/timeline.h"

#include <utility>

namespace lockstep::inline runtime {

Event& Timeline::timer(std::size_t number) {
  if (number == timers_.size()) timers_.push_back(device_.make_event(Timing::On));
  return *timers_[number];
}

std::vector<Timeline::Interval> Timeline::take() {
  for (std::size_t i = 0; i < 2 * intervals_.size(); ++i) {
    timers_[i]->synchronize();
    (i % 2 == 0 ? intervals_[i / 2].start : intervals_[i / 2].end) =
        timers_[i]->seconds_since(*timers_[0]);
  }
  return std::exchange(intervals_, {});
}

}  // namespace lockstep::inline runtime
