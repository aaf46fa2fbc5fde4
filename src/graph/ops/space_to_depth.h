// Turns blocks of adjacent positions into channels.
#pragma once

#include "graph/graph.h"

namespace lockstep::inline graph {

// One entry for each of at most three spatial axes.
struct Blocks {
  std::vector<Index> size;
  std::vector<Index> pad;  // The zeros before the first position.
};

// Each position of the result holds a block: the channels of the block's positions, and then zeros.
// The result's shape says how many blocks there are. Positions past the end of `x` hold zeros.
Value space_to_depth(Value x, const Blocks& blocks, const Shape& result, DataType type);

}  // namespace lockstep::inline graph
