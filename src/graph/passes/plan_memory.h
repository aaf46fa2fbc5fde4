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
//
// If the transient values then fit in `cached_bytes`, each reuses only the memory of one of its own
// size. A CPU's threads divide such values alike, so each writes lines that are in its own cache.
MemoryPlan plan_memory(const Graph& graph, bool reuse, Index cached_bytes = 0);

}  // namespace lockstep::inline graph
