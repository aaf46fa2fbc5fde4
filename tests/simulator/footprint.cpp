#include "simulator/footprint.h"

#include <algorithm>
#include <utility>

#include "core/portable.h"

namespace lockstep::simulator {

void RangeSet::normalize() {
  std::ranges::sort(ranges_, {}, &Range::start);
  for (const auto [start, end] : std::exchange(ranges_, {})) add(start, end - start);
}

std::optional<Address> RangeSet::first_shared_with(const RangeSet& other) const {
  auto ours = ranges_.begin();
  auto theirs = other.ranges_.begin();
  while (ours != ranges_.end() && theirs != other.ranges_.end()) {
    const Address start = std::max(ours->start, theirs->start);
    if (start < std::min(ours->end, theirs->end)) return start;
    ++(ours->end < theirs->end ? ours : theirs);
  }
  return std::nullopt;
}

Index RangeSet::sector_bytes() const {
  constexpr Index kSector = 32;
  Index sectors = 0;
  for (Index counted_to = 0; const auto [start, end] : ranges_) {
    sectors += divide_up(end, kSector) - std::max(start / kSector, counted_to);
    counted_to = divide_up(end, kSector);
  }
  return sectors * kSector;
}

std::optional<Address> Footprint::conflict_with(const Footprint& other) const {
  if (const auto shared = writes.first_shared_with(other.writes)) return shared;
  if (const auto shared = writes.first_shared_with(other.reads)) return shared;
  return reads.first_shared_with(other.writes);
}

}  // namespace lockstep::simulator
