// Runs work that is cut into fixed shares, on as many OpenMP threads as the machine has room for.
#pragma once

#include "device/cpu/throttle.h"

namespace lockstep::cpu {

// Waking a thread costs about as much as a kernel's work on this many elements.
inline constexpr int kLeastElementsForThreads = 8192;

// Routines start their workspace with this much for each share. So a thread meets lines that it
// wrote itself in the routine before, and need not fetch them from another core.
inline constexpr int kOwnWorkspaceBytes = 128 << 10;

// About the last cache that the cores of a server's chiplet share.
inline constexpr int kLastCacheBytes = 32 << 20;

// One thread of a parallel region. The shares are fixed when the work is planned, and decide the
// order of its sums. The threads follow the machine's load, so no result may depend on their count.
struct RegionThread {
  template <class Visit>
  void for_each_share(const Visit& visit) const {
    for (int share = number; share < shares; share += count) visit(share);
  }

  int number;
  int count;
  int shares;
};

// The throttle of the calling thread's regions. OpenMP keeps a team for each thread that calls it.
ConcurrencyThrottle& own_throttle();

void parallel_region(int shares, void (*call)(const void* body, RegionThread thread),
                     const void* body);

// Calls `body(thread)` on 1 to `shares` threads, which may meet at OpenMP's barriers. It must not
// throw. This takes no std::function, whose code the files of all instruction sets would share.
template <class Body>
void parallel_region(int shares, const Body& body) {
  const auto call = [](const void* erased, RegionThread thread) {
    (*static_cast<const Body*>(erased))(thread);
  };
  parallel_region(shares, call, &body);
}

// Calls `body(share)` for each of [0, shares), in a parallel region.
template <class Body>
void parallel_shares(int shares, const Body& body) {
  parallel_region(shares, [&](RegionThread thread) { thread.for_each_share(body); });
}

}  // namespace lockstep::cpu
