// The launches and bytes of a captured step, for `scripts/simulate-gpu --count`.
#pragma once

#include "simulator/streams.h"

namespace lockstep::simulator {

// Writes the count file on rank 0, unless an earlier graph had more launches. A training step is a
// job's longest graph: its test passes, and the earlier passes under `iter_size`, are parts of it.
void count_graph(const Graph& graph);

}  // namespace lockstep::simulator
