// Runs the GPU's skeletons on the CPU: a block at a time, with a fiber for each thread. It does not
// see races between blocks, nor anything that nvcc does differently.
#pragma once

#include <functional>
#include <limits>
#include <ostream>
#include <vector>

#include "device/cuda/geometry.h"

// The part of CUDA C++ that the skeletons use.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static
inline lockstep::cuda::Extents threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#include "device/cuda/launches.h"

namespace lockstep::cuda {

// Of the blocks, the warps and their threads. Each thread runs on until it meets a barrier, so a
// missing barrier shows in at least one of the two.
enum class Order { Ascending, Descending };

inline constexpr std::array kOrders{Order::Ascending, Order::Descending};

inline std::ostream& operator<<(std::ostream& out, Order order) {
  return out << (order == Order::Ascending ? "ascending" : "descending");
}

// Whether CUDA would accept a launch of our skeletons in this shape.
bool within_limits(LaunchShape shape);

struct Emulator {
  // Throws std::logic_error for a shape that is not within limits, and for a barrier that only some
  // of a block's threads reach.
  void launch(LaunchShape shape, const std::function<void()>& thread) const;

  // The workspace has the exact size, and starts out as NaNs.
  template <class Kernel>
  void run(const Kernel& kernel, Domain domain) const {
    const Launches<Kernel> launches(kernel, domain, budget);
    std::vector<double> workspace(launches.workspace_bytes() / sizeof(double),
                                  std::numeric_limits<double>::quiet_NaN());
    launches.issue(workspace.data(), [&](auto* function, LaunchShape shape, auto... arguments) {
      launch(shape, [&] { function(arguments...); });
    });
  }

  Order order = Order::Ascending;
  GridBudget budget;
  bool first_block_only = false;  // For domains that are too large to run.
  int dropped_barrier = -1;       // Plants a fault: threads run through the n-th that they meet.
};

}  // namespace lockstep::cuda
