#include "simulator/ptx/warp.h"

#include <algorithm>
#include <utility>

#include "simulator/fault.h"

namespace lockstep::simulator::ptx {
namespace {

LaneMask lanes_where(auto holds) {
  std::uint64_t lanes = 0;
  for (std::uint64_t lane = 0; lane < kWarpSize; ++lane)
    lanes |= std::uint64_t{holds(lane)} << lane;
  return static_cast<LaneMask>(lanes);
}

}  // namespace

Warp::Warp(const Kernel& kernel, BlockMemory& memory, Register* registers, int first_thread,
           int threads)
    : kernel_(&kernel),
      memory_(&memory),
      registers_(registers),
      first_thread_(first_thread),
      all_lanes_(kAllLanes >> (kWarpSize - threads)),
      paths_{{0, all_lanes_}} {}

std::optional<int> Warp::run() {
  while (!paths_.empty()) {
    const Path path = paths_.back();
    paths_.pop_back();
    follow(path);
  }
  const auto [counter, lanes] = std::exchange(at_barrier_, {0, 0});
  if (lanes == 0) return std::nullopt;
  require(lanes == all_lanes_, "only some threads of a block reach a barrier");
  add_path({counter + 1, lanes});
  return counter;
}

void Warp::add_path(Path path) {
  if (path.lanes == 0) return;
  const auto next = std::ranges::lower_bound(paths_, path.counter, std::greater(), &Path::counter);
  if (next != paths_.end() && next->counter == path.counter) {
    next->lanes |= path.lanes;
  } else {
    paths_.insert(next, path);
  }
}

// Until it branches, or catches up with the next path.
void Warp::follow(Path path) {
  auto& [counter, lanes] = path;
  for (const int next_path = paths_.empty() ? -1 : paths_.back().counter; counter != next_path;
       ++counter) {
    const Instruction& instruction = kernel_->code[counter];
    LaneMask taking = lanes;
    if (instruction.guard >= 0) {
      const std::uint64_t* const guard = lanes_of(instruction.guard);
      const LaneMask holds = lanes_where([=](std::uint64_t lane) { return guard[lane] & 1; });
      taking &= instruction.is_guard_negated ? ~holds : holds;
      if (taking == 0) continue;
    }
    if (instruction.flow == Flow::Next) {
      if (instruction.rounding != FE_TONEAREST) std::fesetround(instruction.rounding);
      instruction.execute(instruction, *this, taking);
      if (instruction.rounding != FE_TONEAREST) std::fesetround(FE_TONEAREST);
      continue;
    }
    if (instruction.flow == Flow::Branch) add_path({instruction.target, taking});
    if (instruction.flow == Flow::Barrier) {
      require(at_barrier_.lanes == 0 || at_barrier_.counter == counter,
              "the threads of a block wait at different barriers");
      at_barrier_ = {counter, at_barrier_.lanes | taking};
    }
    return add_path({counter + 1, lanes & ~taking});
  }
  add_path(path);
}

Warp::Run Warp::first_run(const Instruction& instruction, LaneMask lanes, Index width,
                          bool stores) {
  const std::uint64_t* const bases = lanes_of(instruction.operands[0]);
  const int first = std::countr_zero(lanes);
  const auto length_with = [&](std::uint64_t step) {
    const std::uint64_t of_lane_0 = bases[first] - first * step;
    const LaneMask in_step =
        lanes_where([=](std::uint64_t lane) { return bases[lane] == of_lane_0 + lane * step; });
    return std::countr_one((lanes & in_step) >> first);
  };
  // Shared memory is addressed with 32 bits.
  const std::uint64_t sum = bases[first] + instruction.offset;
  const auto address = static_cast<Address>(
      instruction.space == Space::Shared ? static_cast<std::uint32_t>(sum) : sum);
  Run run{first, 1, false};
  if (first + 1 < kWarpSize && space_of(address) != Space::Local) {
    const std::uint64_t step = bases[first + 1] - bases[first];
    run.is_broadcast = step == 0 && !stores;
    if (run.is_broadcast || step == static_cast<std::uint64_t>(width))
      run.lanes = length_with(step);
  }
  try {
    const std::uint64_t value = stores ? lanes_of(instruction.operands[1])[first] : 0;
    run.bytes = memory_->access(
        {address, first_thread_ + first, run.lanes, width, run.is_broadcast, stores, value},
        instruction.space);
  } catch (const Fault& error) {
    fault("thread {}, at \"{}\": {}", first_thread_ + first, instruction.text, error.what());
  }
  return run;
}

}  // namespace lockstep::simulator::ptx
