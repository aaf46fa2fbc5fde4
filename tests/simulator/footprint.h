// The addresses that an operation reads and writes.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "lockstep/shape.h"

namespace lockstep::simulator {

using Address = std::int64_t;

inline Address address_of(const void* pointer) { return std::bit_cast<Address>(pointer); }

class RangeSet {
 public:
  void add(Address start, Index bytes) {
    if (!ranges_.empty() && ranges_.back().start <= start && start <= ranges_.back().end) {
      ranges_.back().end = std::max(ranges_.back().end, start + bytes);
    } else {
      ranges_.push_back({start, start + bytes});
    }
  }

  // Sorts the ranges and joins those that touch. The functions below need that.
  void normalize();
  std::optional<Address> first_shared_with(const RangeSet& other) const;
  // Counted in whole sectors of 32 bytes, which is how a GPU moves memory.
  Index sector_bytes() const;

 private:
  struct Range {
    Address start;
    Address end;
  };

  std::vector<Range> ranges_;
};

struct Footprint {
  void normalize() {
    reads.normalize();
    writes.normalize();
  }

  // An address that one of the two writes, and the other reads or writes.
  std::optional<Address> conflict_with(const Footprint& other) const;

  RangeSet reads;
  RangeSet writes;
};

}  // namespace lockstep::simulator
