// How long a routine takes, by the device's own clock.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "device/device.h"

namespace lockstep::cuda {

// Returns the least time of a few runs, after one that loads the kernels.
inline double least_seconds(Device& device, Stream& stream, Routine& routine) {
  constexpr int kRuns = 4;
  const Buffer workspace = device.allocate(routine.workspace_bytes(), Memory::Device);
  std::array<std::unique_ptr<Event>, kRuns + 1> ends;
  for (auto& end : ends) end = device.make_event(Timing::On);
  // All runs are enqueued at once, so that the device seldom waits for the host.
  for (const auto& end : ends) {
    routine.enqueue(stream, workspace.get());
    stream.record(*end);
  }
  stream.synchronize();
  double least = INFINITY;
  for (int run = 0; run < kRuns; ++run)
    least = std::min(least, ends[run + 1]->seconds_since(*ends[run]));
  return least;
}

}  // namespace lockstep::cuda
