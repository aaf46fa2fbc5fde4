#include "emulator.h"

#include <stdexcept>

#include "fiber.h"

void __syncthreads() { lockstep::cuda::Fiber::pause(); }

namespace lockstep::cuda {
namespace {

Index count_of(Extents extents) { return Index{extents.x} * extents.y * extents.z; }

Extents position(Index step, Extents extents, Order order) {
  const auto number =
      static_cast<unsigned>(order == Order::Ascending ? step : count_of(extents) - 1 - step);
  return {number % extents.x, number / extents.x % extents.y, number / extents.x / extents.y};
}

// Says whether all threads met the same number of barriers.
bool run_block(const Emulator& emulator, const std::function<void()>& thread) {
  static std::array<Fiber, kBlockThreads> fibers;
  const Index threads = count_of(blockDim);
  for (Index i = 0; i < threads; ++i) fibers[i].assign(thread);

  bool together = true;
  for (int barrier = 0;; ++barrier) {
    Index waiting = 0;
    for (Index i = 0; i < threads; ++i) {
      threadIdx = position(i, blockDim, emulator.order);
      if (fibers[i].busy()) fibers[i].resume();
      if (fibers[i].busy() && barrier == emulator.dropped_barrier) fibers[i].resume();
      waiting += fibers[i].busy() ? 1 : 0;
    }
    if (waiting == 0) return together;
    together = together && waiting == threads;
  }
}

}  // namespace

bool within_limits(LaunchShape shape) {
  const auto [grid, block] = shape;
  return count_of(grid) > 0 && grid.x <= 0x7FFFFFFF && grid.y <= 65535 && grid.z <= 65535 &&
         count_of(block) > 0 && count_of(block) <= kBlockThreads && block.z <= 64;
}

void Emulator::launch(LaunchShape shape, const std::function<void()>& thread) const {
  if (!within_limits(shape)) throw std::logic_error("CUDA would refuse a launch of this shape");
  gridDim = shape.grid;
  blockDim = shape.block;
  for (Index block = 0; block < (first_block_only ? 1 : count_of(gridDim)); ++block) {
    blockIdx = position(block, gridDim, first_block_only ? Order::Ascending : order);
    if (!run_block(*this, thread)) throw std::logic_error("only some threads reached a barrier");
  }
}

}  // namespace lockstep::cuda
