// All the memory that a block's threads can reach, with every access checked.
#pragma once

#include <span>

#include "simulator/memory.h"
#include "simulator/ptx/kernel.h"
#include "simulator/ptx/race_detector.h"

namespace lockstep::simulator::ptx {

constexpr Space space_of(Address address) {
  return 0 <= address && address < start_of(Space::Generic)
             ? static_cast<Space>(address / kSpaceBytes)
             : Space::Global;
}

// One serves the blocks of a launch, one after another.
class BlockMemory {
 public:
  // With `sampled`, stores to global memory are only noted there, and change nothing.
  BlockMemory(const Kernel& kernel, std::span<const std::byte> arguments, int threads,
              MemoryAccess& global, RangeSet* sampled);

  void start_block(Index block);
  void pass_barrier();
  void end_launch();

  // Returns the bytes of an access by an instruction that names this space. Throws Fault.
  std::byte* access(const Access& access, Space named);

 private:
  std::byte* access_global(const Access& access);

  const Kernel& kernel_;
  std::span<const std::byte> arguments_;
  MemoryAccess& global_;
  RangeSet* sampled_;
  std::vector<std::byte> ignored_stores_;
  Region shared_;
  std::vector<Region> local_;  // By thread.
  RaceDetector shared_races_;
  RaceDetector global_races_;
  Index block_ = 0;
  Index barriers_ = 0;
};

}  // namespace lockstep::simulator::ptx
