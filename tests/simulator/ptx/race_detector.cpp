#include "simulator/ptx/race_detector.h"

#include <algorithm>

#include "simulator/fault.h"

namespace lockstep::simulator::ptx {
namespace {

constexpr Index kSeveralThreads = -1;

Index thread_at(const Access& access, Address address) {
  if (access.is_broadcast && access.threads > 1) return kSeveralThreads;
  return access.first_thread + (address - access.address) / access.width;
}

// Threads take their parts in order, so if the same ones have both ends, they have all between.
bool overlap_in_different_threads(const Access& load, const Access& store) {
  const Address first = std::max(load.address, store.address);
  const Address last = std::min(load.address + load.bytes(), store.address + store.bytes()) - 1;
  return thread_at(load, first) != thread_at(store, first) ||
         thread_at(load, last) != thread_at(store, last);
}

}  // namespace

void RaceDetector::check(const char* memory) {
  std::ranges::sort(stores_);
  stores_.erase(std::unique(stores_.begin(), stores_.end()), stores_.end());
  Index longest = 0;
  for (const Entry& store : stores_) longest = std::max(longest, store.access.bytes());
  const auto start = [](const Entry& entry) { return entry.access.address; };
  for (const Entry& load : loads_) {
    for (auto store = std::ranges::upper_bound(stores_, start(load) - longest, {}, start);
         store != stores_.end() && start(*store) < start(load) + load.access.bytes(); ++store) {
      if (start(*store) + store->access.bytes() <= start(load)) continue;
      require(load.block == store->block, "blocks {} and {} race on {} memory", load.block,
              store->block, memory);
      require(
          load.barriers != store->barriers ||
              !overlap_in_different_threads(load.access, store->access),
          "the threads of block {} race on {} memory, with no barrier between a store and a load",
          load.block, memory);
    }
  }
  loads_.clear();
  stores_.clear();
}

}  // namespace lockstep::simulator::ptx
