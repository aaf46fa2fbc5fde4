// The interpreter of tile programs, which is compiled once for each SIMD width.
#pragma once

#include "device/cpu/tile_program.h"
#include "kernels/skeleton.h"

namespace lockstep::cpu {

// A part of one plane of a fusion's loop nest. A plane is the nest's first two axes.
struct TileRange {
  Index plane;
  Span rows;
  Span columns;
};

// The start of a share's scratch memory, which the program's buffers follow.
struct alignas(64) TileState {
  float* buffers() { return reinterpret_cast<float*>(this + 1); }

  // What the invariant stage has last run for. No columns mean that nothing has run yet.
  Index columns;
  Index floats;
  const void* invariant_starts[Fusion::kMostArrays];

  float* slots[TileProgram::kMostSlots];
};

// Runs the program over a range. `totals` has `program.strip` doubles for each of the program's
// totals, into which the range's rows are combined.
using TileRunner = void(const TileProgram&, const TileRange&, TileState&, double* totals);

template <int Width>
void run_tiles(const TileProgram& program, const TileRange& range, TileState& state,
               double* totals);

}  // namespace lockstep::cpu
