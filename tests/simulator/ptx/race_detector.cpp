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

Address end_of(const Access& access) { return access.address + access.bytes(); }

// Threads take their parts in order, so if the same ones have both ends, they have all between.
bool overlap_in_different_threads(const Access& a, const Access& b) {
  const Address first = std::max(a.address, b.address);
  const Address last = std::min(end_of(a), end_of(b)) - 1;
  return thread_at(a, first) != thread_at(b, first) || thread_at(a, last) != thread_at(b, last);
}

bool raise_the_same_flag(const Access& a, const Access& b) {
  return a.threads == 1 && b.threads == 1 && a.address == b.address && a.width == b.width &&
         a.first_value == b.first_value;
}

}  // namespace

// The two overlap.
void RaceDetector::require_order(const Entry& other, const Entry& store, const char* memory) {
  require(other.block == store.block, "blocks {} and {} race on {} memory", other.block,
          store.block, memory);
  require(
      other.barriers != store.barriers || !overlap_in_different_threads(other.access, store.access),
      "the threads of block {} race on {} memory, with no barrier between a store and {}",
      other.block, memory, other.access.stores ? "another" : "a load");
}

// Each store meets only the one before it that reaches furthest, since a flag may have thousands.
void RaceDetector::check_stores(const char* memory) const {
  const Entry* before = nullptr;
  for (const Entry& store : stores_) {
    if (before != nullptr && end_of(before->access) > store.access.address &&
        !raise_the_same_flag(before->access, store.access)) {
      require_order(*before, store, memory);
    }
    if (before == nullptr || end_of(store.access) >= end_of(before->access)) before = &store;
  }
}

void RaceDetector::check(const char* memory) {
  std::ranges::sort(stores_);
  stores_.erase(std::unique(stores_.begin(), stores_.end()), stores_.end());
  check_stores(memory);
  Index longest = 0;
  for (const Entry& store : stores_) longest = std::max(longest, store.access.bytes());
  const auto start = [](const Entry& entry) { return entry.access.address; };
  for (const Entry& load : loads_) {
    for (auto store = std::ranges::upper_bound(stores_, start(load) - longest, {}, start);
         store != stores_.end() && start(*store) < end_of(load.access); ++store) {
      if (end_of(store->access) > start(load)) require_order(load, *store, memory);
    }
  }
  loads_.clear();
  stores_.clear();
}

}  // namespace lockstep::simulator::ptx
