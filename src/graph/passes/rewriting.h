// What several passes ask of a graph, or do to it.
#pragma once

#include "graph/graph.h"

namespace lockstep::inline graph {

// For each value, the node that reads it. Negative unless it is read just once.
std::vector<int> sole_readers(const Graph& graph);

// For each value, the one that it is a view of, or else itself.
std::vector<ValueId> viewed_values(const Graph& graph);

// For each value, whether a node writes to the memory that it is or views.
std::vector<bool> modified_values(const Graph& graph);

// Has the graph's last node write a value that no node does any longer, in place of its own.
void write_instead(Graph& graph, ValueId result);

}  // namespace lockstep::inline graph
