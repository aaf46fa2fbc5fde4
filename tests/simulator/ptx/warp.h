// 32 threads that take each instruction together.
//
// Where they branch apart, those that are furthest back in the code run first. So they meet again
// where the branches join.
#pragma once

#include <span>

#include "simulator/ptx/block_memory.h"

namespace lockstep::simulator::ptx {

class Warp {
 public:
  // Its threads start at `first_thread` of the block. The registers hold their indices.
  Warp(const Kernel& kernel, BlockMemory& memory, Register* registers, int first_thread,
       int threads);

  // Runs until its threads have ended, or wait at a barrier. Returns the barrier's program
  // counter, or nothing if they have ended. Throws Fault if they do not all do the same.
  std::optional<int> run();

  std::uint64_t* lanes_of(int number) const { return registers_[number].lanes.data(); }

  // Neighbouring lanes whose addresses follow one another or, for a load, are all the same.
  struct Run {
    int first_lane;
    int lanes;
    bool is_broadcast;
    std::byte* bytes;
  };

  // For a load or store of `width` bytes a thread. Memory is checked once for each run.
  void for_each_run(const Instruction& instruction, LaneMask lanes, Index width, bool stores,
                    auto visit) {
    while (lanes != 0) {
      const Run run = first_run(instruction, lanes, width, stores);
      visit(run);
      lanes &= static_cast<LaneMask>(~std::uint64_t{0} << (run.first_lane + run.lanes));
    }
  }

 private:
  struct Path {
    int counter;  // The program counter: an index into the kernel's code.
    LaneMask lanes;
  };

  void add_path(Path path);
  void follow(Path path);
  Run first_run(const Instruction& instruction, LaneMask lanes, Index width, bool stores);

  const Kernel* kernel_;
  BlockMemory* memory_;
  Register* registers_;
  int first_thread_;
  LaneMask all_lanes_;
  std::vector<Path> paths_;  // The one that is furthest back comes last.
  Path at_barrier_{0, 0};
};

}  // namespace lockstep::simulator::ptx
