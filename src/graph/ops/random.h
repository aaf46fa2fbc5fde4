// Random values that do not depend on how a batch is split over ranks.
#pragma once

#include "core/random.h"
#include "graph/graph.h"

namespace lockstep::inline graph {

// One rank's part of a global batch.
struct BatchPart {
  Index first = 0;
  Index count = 1;
  Index global = 1;
};

// The array is taken as one equal run of elements for each of this rank's samples. Elements are
// numbered channels-last, which is how most of their readers lie.
Value random(Graph& graph, const Shape& shape, const Distribution& distribution, RandomKey key,
             const BatchPart& batch);

}  // namespace lockstep::inline graph
