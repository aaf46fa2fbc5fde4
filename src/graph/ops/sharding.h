// Ops on arrays that are sharded: cut into one share for each rank, in the order of their memory.
// All run on the background channel, and none has a gradient.
#pragma once

#include <algorithm>
#include <string>

#include "graph/graph.h"

namespace lockstep::inline graph {

// How the elements of an array are shared out. All shares take the same room, so the last ones may
// be short, or empty.
struct Shares {
  Index first_of(int rank) const { return std::min(rank * room, elements); }
  Index count_of(int rank) const { return first_of(rank + 1) - first_of(rank); }

  Index elements = 0;
  Index room = 0;
};

// Joins the ranks' shares, which are flat, into a new array of this shape and layout.
Value gather_shares(Value share, const Shape& shape, Layout layout);

// `whole` has room for all shares. Gives every rank the other ranks' shares of it.
void gather_shares_in_place(Value whole, const std::string& name);

// Sums `whole` over the ranks, but leaves each rank only its own share of the sum. The rest of the
// array is then undefined.
void reduce_shares_in_place(Value whole, Index room, const std::string& name);

// Copies or adds this rank's share of `whole` to the start of `share`.
void store_share(Value whole, Value share, bool accumulates);

}  // namespace lockstep::inline graph
