// A thread's place in its grid, and how the threads of a block combine their totals.
#pragma once

#include "device/cuda/geometry.h"

namespace lockstep::cuda {

// A thread takes the indices first, first + step, and so on.
struct GridStrideLoop {
  Index first;
  Index step;
};

// One axis of the grid. It is all in 64 bits, since CUDA's own indices wrap at 2^32.
struct GridAxis {
  __device__ GridStrideLoop walk() const { return {block * threads + thread, blocks * threads}; }

  // Visits the indices of walk(), but keeps the block together so that it can meet at a barrier.
  // In the last round, an index may therefore be `count` or more.
  template <class Visit>
  __device__ __forceinline__ void in_step(Index count, Visit visit) const {
    for (Index tile = block * threads; tile < count; tile += blocks * threads) visit(tile + thread);
  }

  Index thread;
  Index threads;
  Index block;
  Index blocks;
};

__device__ inline GridAxis column_axis() {
  return {threadIdx.x, blockDim.x, blockIdx.x, gridDim.x};
}
__device__ inline GridAxis row_axis() { return {threadIdx.y, blockDim.y, blockIdx.y, gridDim.y}; }
__device__ inline GridAxis group_axis() { return {threadIdx.z, blockDim.z, blockIdx.z, gridDim.z}; }

// The threads of a block that work on the same totals.
struct Team {
  unsigned member;
  unsigned size;
  unsigned spacing;  // In thread numbers, from one member to the next.
};

__device__ inline Team column_team() { return {threadIdx.y, blockDim.y, blockDim.x}; }

__device__ inline Team group_team() {
  return {threadIdx.y * blockDim.x + threadIdx.x, blockDim.y * blockDim.x, 1};
}

// Folds the upper half of the team onto the lower until member 0 holds the totals of all. Every
// thread of the block must call this.
template <class Kernel, int N>
__device__ __forceinline__ void merge_team(Team team, typename Kernel::Totals (&totals)[N]) {
  __shared__ typename Kernel::Totals posted[N][kBlockThreads];
  const unsigned self = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  for (unsigned left = team.size; left > 1;) {
    const unsigned kept = (left + 1) / 2;
    if (kept <= team.member && team.member < left) {
      for (int i = 0; i < N; ++i) posted[i][self] = totals[i];
    }
    __syncthreads();
    if (team.member + kept < left) {
      for (int i = 0; i < N; ++i) merge<Kernel>(totals[i], posted[i][self + kept * team.spacing]);
    }
    left = kept;
  }
  __syncthreads();  // The next call posts to the same places.
}

}  // namespace lockstep::cuda
