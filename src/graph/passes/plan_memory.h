// Assigns memory to every value, so that values whose lifetimes do not overlap share memory.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace lockstep::inline graph {

struct MemoryPlan {
  // For each value, its home: the value whose memory it uses, which is often itself.
  std::vector<ValueId> homes;
  // For each home, its offset within its kind of storage. -1 for a constant that nothing reads.
  std::vector<Index> offsets;
  Index persistent_bytes = 0;
  Index scratch_bytes = 0;  // For the transient values.
};

// Without `reuse`, only views share memory.
MemoryPlan plan_memory(const Graph& graph, bool reuse);

}  // namespace lockstep::inline graph
