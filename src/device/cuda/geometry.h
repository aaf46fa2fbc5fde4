// How a kernel's domain is dealt out to blocks and threads.
#pragma once

#include "device/cuda/block_size.h"
#include "kernels/skeleton.h"

namespace lockstep::cuda {

inline constexpr int kAccessBytes = 16;  // The most that a thread moves at once.
inline constexpr int kPackFloats = 4;
inline constexpr int kWidePack = 8;  // For 16-bit arrays, and only where it divides the columns.
// With fewer loads than this under way in each thread, a GPU waits for its memory's latency.
inline constexpr int kLoadsInFlight = 4;

// x runs along the columns, y along the rows and z along the groups.
struct Extents {
  unsigned x = 0;
  unsigned y = 0;
  unsigned z = 0;
};

constexpr Extents extents(Index x, Index y = 1, Index z = 1) {
  return {static_cast<unsigned>(x), static_cast<unsigned>(y), static_cast<unsigned>(z)};
}

struct LaunchShape {
  bool empty() const { return grid.x == 0; }

  Extents grid;
  Extents block;
};

// The most blocks in a grid, whose threads loop over what is left. It does not depend on the card,
// so that ranks on unlike GPUs round a sum alike and their weights stay identical.
struct GridBudget {
  Index map = 32768;
  Index reduction = 1024;
};

struct Geometry {
  Domain domain;
  LaunchShape shape;
  // If several blocks share a reduction's total, they leave their parts in the workspace, a row
  // each, for a second launch.
  Domain parts{0, 0, 0};
  LaunchShape parts_shape;
};

// The block for a launch that would like a thread for each element of `wanted`. It is at most
// `widest` threads wide, unless it lacks the rows to fill it.
Extents block_for(Domain wanted, Index widest);

// The shape of a reduction's second launch. Its grid is one block high.
LaunchShape shape_for_parts(Domain parts, GridBudget budget = {});

// `lanes` is the number of columns that a thread takes at a time.
Geometry plan_geometry(Skeleton skeleton, Domain domain, int lanes, GridBudget budget);

}  // namespace lockstep::cuda
