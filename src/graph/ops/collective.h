// Ops that exchange values between all ranks. The objective is the sum of the ranks' own, so each
// op's gradient is its transpose.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace lockstep::inline graph {

// Sums x over the ranks. Its gradient is another all-reduce.
Value all_reduce(Value x);
// Whether all_reduce() made this node.
bool is_all_reduce(const Node& node);

// Sums several operands in one exchange, into totals of one type that no other node writes. It has
// no gradient.
void all_reduce_together(const Values& operands, const Values& totals);

// Sums a gradient bucket, on the background channel.
void all_reduce_in_place(Value bucket, const std::string& name);

// Joins the ranks' x along axis 0, where rank r has rows_by_rank[r] rows, which may be none. Its
// gradient is a reduce-scatter.
Value all_gather(Value x, const std::vector<Index>& rows_by_rank);

// Sums x over the ranks, and cuts the sum along axis 0 so that rank r gets rows_by_rank[r] rows.
// `rank` is this rank. Its gradient is an all-gather.
Value reduce_scatter(Value x, const std::vector<Index>& rows_by_rank, int rank);

// These two are for the ranks that hold the slices of a graph's tensors, which the graph does not
// count among its own. They have no gradient.
Value all_reduce_slices(Value x);
Value all_gather_slices(Value x, const std::vector<Index>& rows_by_rank);

}  // namespace lockstep::inline graph
