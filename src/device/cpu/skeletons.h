// The CPU's launch skeletons, which are compiled once for each SIMD width.
#pragma once

#include "device/cpu/parallel_region.h"
#include "kernels/kernel.h"

namespace lockstep::cpu {

inline constexpr Index kScratchBytesPerShare = 16384;

struct ThreadContext : RegionThread {
  void* scratch;  // kScratchBytesPerShare for each share of the region.
};

// Runs this thread's part of a kernel on packs of `Width` floats. All threads of the region call
// it.
template <int Width>
void run_share(const KernelCall& call, ThreadContext thread);

using RunShare = void(const KernelCall&, ThreadContext);

}  // namespace lockstep::cpu
