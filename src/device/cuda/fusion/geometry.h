// How a fusion's loop nest is dealt out to blocks and threads.
#pragma once

#include "device/cuda/geometry.h"
#include "device/fusion.h"

namespace lockstep::cuda {

// Each block has a tile of columns, rows and groups. A thread keeps its columns and its group, and
// goes down the tile's rows in rounds. Nothing here depends on the card, so neither does the order
// of a sum.
struct FusionGeometry {
  explicit FusionGeometry(const Fusion& fusion);

  Index blocks() const { return tiles.columns * tiles.rows * tiles.groups; }
  // The doubles that the blocks leave for each ReduceRows, if no block has all of a group's rows.
  Domain parts() const { return {tiles.rows > 1 ? tiles.rows : 0, domain.columns, domain.groups}; }

  Domain domain;

  // These three are fixed in the kernel's source.
  int lanes = 1;         // The adjacent columns in a pack.
  int packs = 1;         // That a thread has of each row.
  int rows_at_once = 1;  // That a thread loads in a round, before it uses the first.

  Extents block;
  Index tile_rows = 0;
  Domain tiles;  // How many there are along each axis.
};

// A small nest takes about as long as its launch, whatever the kernel. It gets one without packs or
// unrolling, which compiles several times as fast.
bool is_small(const Fusion& fusion);

// Whether an array's elements differ along any of the axes [first, end).
bool varies(const Fusion::Array& array, int first, int end);

// The most columns that suit a pack, if the width of the nest were a multiple of them.
int widest_pack(const Fusion& fusion);

// How many of a pack's elements one access of this array can move.
int adjacent_elements(const Fusion::Array& array, int lanes);

}  // namespace lockstep::cuda
