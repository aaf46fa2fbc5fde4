// Sums over all ranks.
#pragma once

#include "graph/graph.h"

namespace lockstep::inline graph {

// The objective is the sum of the ranks' own, so the gradient of this is another all-reduce.
Value all_reduce(Value x);

// In one exchange, into values of one type that no other node writes. It has no gradient.
void all_reduce_together(const Values& operands, const Values& totals);

// Of a gradient bucket, on the background channel.
void all_reduce_in_place(Value bucket, const std::string& name);

}  // namespace lockstep::inline graph
