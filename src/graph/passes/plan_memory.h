// Gives every value a place, so that those whose lives do not overlap share memory.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace lockstep::inline graph {

struct MemoryPlan {
  std::vector<ValueId> homes;  // The value whose memory each value is: often itself.
  // By home, in the memory of its storage. -1 for a constant that nothing reads.
  std::vector<Index> offsets;
  Index persistent_bytes = 0;
  Index scratch_bytes = 0;  // For the transient values.
};

// Without `reuse`, only views share memory.
MemoryPlan plan_memory(const Graph& graph, bool reuse);

}  // namespace lockstep::inline graph
