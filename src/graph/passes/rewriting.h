// Queries and edits of a graph that several passes share.
#pragma once

#include "graph/graph.h"
#include "graph/ops/product.h"

namespace lockstep::inline graph {

// For each value, how many inputs of nodes it is.
std::vector<int> read_counts(const Graph& graph);

// For each value, the node that reads it, or a negative number unless exactly one read exists.
std::vector<int> sole_readers(const Graph& graph);

// For each value, the value that it is a view of, or else itself.
std::vector<ValueId> viewed_values(const Graph& graph);

// For each value, whether any node modifies its memory, directly or through a view.
std::vector<bool> modified_values(const Graph& graph);

// The convolution or matrix product that a node computes, with or without an epilogue, or null.
const ProductOp* product_of(const Node& node);

// Makes the graph's last node write `result` instead of its own output. No other node may still
// write `result`.
void write_instead(Graph& graph, ValueId result);

}  // namespace lockstep::inline graph
