// The blocks of layers whose sharded weights are gathered together.
#pragma once

#include "compiler/net_info.h"
#include "graph/passes/passes.h"

namespace lockstep::inline compiler {

// Finds the weights of which this rank holds only a share, and cuts the layers into blocks that
// each read a small part of them. A cut lies where the fewest blobs cross. The blocks follow from
// the net alone and not from the shapes of a batch, so all ranks gather in one order.
ShardedWeights find_sharded_weights(const Graph& graph, const NetInfo& net,
                                    const Bindings& bindings);

}  // namespace lockstep::inline compiler
