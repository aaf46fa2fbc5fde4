// Indexing that other ops need, beyond the public `take`.
#pragma once

#include "graph/graph.h"

namespace lockstep::inline graph {

// The transpose of `take`. The result has `slices` slices along the axis, and slice i is the sum of
// the slices of x whose index is i.
Value add_by_index(Value x, int axis, Value indices, Index slices);

// Whether the node is an add_by_index. Given one more input, it starts from that and not from
// zeros.
bool adds_picks_to_zeros(const Node& node);

}  // namespace lockstep::inline graph
