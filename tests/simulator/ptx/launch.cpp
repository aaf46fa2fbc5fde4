#include "simulator/ptx/launch.h"

#include <fmt/ranges.h>

#include <cstring>

#include "core/portable.h"
#include "simulator/ptx/warp.h"

namespace lockstep::simulator::ptx {
namespace {

Index count_of(Extents extents) { return extents[0] * extents[1] * extents[2]; }

Extents position_in(Extents extents, Index index) {
  return {index % extents[0], index / extents[0] % extents[1], index / extents[0] / extents[1]};
}

void require_within(Extents extents, Extents limits, const char* what) {
  for (int axis = 0; axis < 3; ++axis) {
    require(1 <= extents[axis] && extents[axis] <= limits[axis], "a {} of {} is past CUDA's limits",
            what, fmt::join(extents, "x"));
  }
}

struct Launch {
  Kernel& kernel;
  Extents grid;
  Extents block;
  std::vector<std::byte> arguments;
};

// Runs blocks of a launch. Within a block, each warp runs until it ends or meets a barrier.
class BlockRunner {
 public:
  BlockRunner(const Launch& launch, MemoryAccess& global, RangeSet* sampled_stores = nullptr)
      : launch_(launch),
        threads_(static_cast<int>(count_of(launch.block))),
        memory_(launch.kernel, launch.arguments, threads_, global, sampled_stores),
        thread_indices_(divide_up(threads_, kWarpSize)) {
    for (int thread = 0; thread < threads_; ++thread) {
      const Extents position = position_in(launch.block, thread);
      for (int axis = 0; axis < 3; ++axis)
        thread_indices_[thread / kWarpSize][axis].lanes[thread % kWarpSize] = position[axis];
    }
  }

  void run(Index block) {
    memory_.start_block(block);
    std::vector<Warp> waiting;
    std::optional<int> barrier;
    for (int number = 0; number < std::ssize(thread_indices_); ++number) {
      // A warp that ends leaves its registers, which are in the cache, to the next.
      Warp warp = start_warp(block, number, waiting.size());
      advance(warp, number == 0, barrier);
      if (barrier) waiting.push_back(std::move(warp));
    }
    for (int passed = 0; barrier; ++passed) {
      if (passed != machine().control.ignored_barrier) memory_.pass_barrier();
      for (Warp& warp : waiting) advance(warp, &warp == &waiting.front(), barrier);
    }
  }

  void finish() { memory_.end_launch(); }

 private:
  // All warps must stop where the first does.
  static void advance(Warp& warp, bool is_first, std::optional<int>& barrier) {
    const std::optional<int> own = warp.run();
    require(is_first || own == barrier, "only some threads of a block reach a barrier");
    barrier = own;
  }

  Warp start_warp(Index block, int number, std::size_t register_file) {
    Kernel& kernel = launch_.kernel;
    if (register_file == kernel.register_files.size()) {
      std::vector<Register>& fresh = kernel.register_files.emplace_back(kernel.registers);
      for (const auto& [bits, literal] : kernel.literals) fresh[literal].lanes.fill(bits);
    }
    Register* const registers = kernel.register_files[register_file].data();
    const Extents position = position_in(launch_.grid, block);
    for (int axis = 0; axis < 3; ++axis) {
      registers[kThreadIndex + axis] = thread_indices_[number][axis];
      registers[kBlockSize + axis].lanes.fill(launch_.block[axis]);
      registers[kBlockIndex + axis].lanes.fill(position[axis]);
      registers[kGridSize + axis].lanes.fill(launch_.grid[axis]);
    }
    const int first = number * kWarpSize;
    return {kernel, memory_, registers, first, std::min(kWarpSize, threads_ - first)};
  }

  const Launch& launch_;
  int threads_;
  BlockMemory memory_;
  std::vector<std::array<Register, 3>> thread_indices_;  // By warp.
};

void run_grid(const Launch& launch, MemoryAccess& memory) {
  BlockRunner runner(launch, memory);
  const Index blocks = machine().control.first_block_only ? 1 : count_of(launch.grid);
  for (Index block = 0; block < blocks; ++block) runner.run(block);
  runner.finish();
}

// Runs a few blocks from all over the grid. Each of the rest is taken to add as many new sectors as
// those after the first did, so that what all blocks read counts once.
Index estimate_bytes(const Launch& launch) {
  const Index blocks = count_of(launch.grid);
  const Index samples = std::min<Index>(blocks, 5);
  Footprint touched;
  MemoryAccess memory(machine().memory, machine().current_gpu(), touched);
  BlockRunner runner(launch, memory, &touched.writes);
  std::vector<Index> totals;
  for (Index sample = 0; sample < samples; ++sample) {
    runner.run(sample * blocks / samples);
    touched.normalize();
    totals.push_back(touched.reads.sector_bytes() + touched.writes.sector_bytes());
  }
  if (samples == blocks) return totals.back();
  return totals.front() + (totals.back() - totals.front()) * (blocks - 1) / (samples - 1);
}

}  // namespace

void launch(Kernel& kernel, Extents grid, Extents block, void** arguments, Stream& stream) {
  require_within(grid, {2147483647, 65535, 65535}, "grid");
  require_within(block, {1024, 1024, 64}, "block");
  require(count_of(block) <= kernel.most_threads, "a block of {} threads is past the limit of {}",
          count_of(block), kernel.most_threads);
  Launch call{kernel, grid, block, std::vector<std::byte>(kernel.parameters.bytes)};
  for (const auto [offset, bytes] : kernel.parameters.variables)
    std::memcpy(&call.arguments[offset], *arguments++, bytes);
  const Index bytes = settings().is_counting() && stream.is_capturing() ? estimate_bytes(call) : 0;
  stream.enqueue({kernel.name, bytes, std::bind_front(run_grid, std::move(call)), true});
}

}  // namespace lockstep::simulator::ptx
