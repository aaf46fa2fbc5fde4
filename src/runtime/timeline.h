// When the steps of some passes ran, by the device's own clock and without holding it up.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/device.h"
#include "graph/graph.h"

namespace lockstep::inline runtime {

class Timeline {
 public:
  enum class Kind {
    Work,
    Collective,
    Waiting,  // For the other stream.
    Data,
  };

  struct Interval {
    std::string name;
    Kind kind;
    StreamId stream_id = StreamId::Compute;
    Origin origin;
    double start = 0;  // In seconds since the first interval began.
    double end = 0;
  };

  // Without `is_whole`, it takes only the intervals in which other ranks hold up the compute
  // stream.
  Timeline(Device& device, bool is_whole) : device_(device), is_whole_(is_whole) {}

  // `enqueue` puts the interval's work into `stream`.
  void measure(Interval interval, Stream& stream, const auto& enqueue) {
    if (!is_whole_ && !is_held_up(interval)) return enqueue();
    const std::size_t number = intervals_.size();
    intervals_.push_back(std::move(interval));
    Event& start = timer(2 * number);
    Event& end = timer(2 * number + 1);
    stream.record(start);
    enqueue();
    stream.record(end);
  }

  // Waits for the intervals so far, and starts afresh.
  std::vector<Interval> take();

  static bool is_held_up(const Interval& interval) {
    return interval.stream_id == StreamId::Compute &&
           (interval.kind == Kind::Collective || interval.kind == Kind::Waiting);
  }

 private:
  Event& timer(std::size_t number);

  Device& device_;
  bool is_whole_;
  std::vector<Interval> intervals_;
  std::vector<std::unique_ptr<Event>> timers_;
};

}  // namespace lockstep::inline runtime
