// Finds a thread that reads or overwrites what another writes, with no barrier between them.
//
// Threads that all write one value to one place are no fault: kernels do that to raise a flag.
#pragma once

#include <optional>
#include <vector>

#include "simulator/footprint.h"

namespace lockstep::simulator::ptx {

// What neighbouring threads of a block load or store with one instruction.
struct Access {
  Index bytes() const { return is_broadcast ? width : threads * width; }
  auto operator<=>(const Access&) const = default;

  Address address;
  int first_thread;
  int threads;
  Index width;        // In bytes, of each thread's part.
  bool is_broadcast;  // If so, all of them load the same part.
  bool stores;
  std::uint64_t first_value;  // That a store writes.
};

class RaceDetector {
 public:
  // `barriers` is how many the block has passed.
  void add(const Access& access, Index block, Index barriers) {
    (access.stores ? stores_ : loads_).push_back({access, block, barriers});
  }

  // Throws Fault for a race among the accesses so far, and forgets them.
  void check(const char* memory);

 private:
  struct Entry {
    auto operator<=>(const Entry&) const = default;

    Access access;
    Index block;
    Index barriers;
  };

  static void require_order(const Entry& other, const Entry& store, const char* memory);
  void check_stores(const char* memory) const;

  std::vector<Entry> loads_;
  std::vector<Entry> stores_;
};

}  // namespace lockstep::simulator::ptx
