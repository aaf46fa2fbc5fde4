// The CPU's launch skeletons, which are compiled once for each SIMD width.
#pragma once

#include "kernels/kernel.h"

namespace lockstep::cpu {

inline constexpr Index kScratchBytesPerThread = 16384;

// One of the threads of an OpenMP team.
struct ThreadContext {
  int number;
  int count;
  void* scratch;  // kScratchBytesPerThread for each thread of the team.
};

// Runs this thread's share of a kernel on packs of `Width` floats. The whole team calls it.
template <int Width>
void run_share(const KernelCall& call, ThreadContext thread);

using RunShare = void(const KernelCall&, ThreadContext);

}  // namespace lockstep::cpu
