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

// Each of this rank's samples gets an equally long run of the array's elements. Elements are
// numbered in channels-last order, since most ops that read them use that layout.
Value random(Graph& graph, const Shape& shape, const Distribution& distribution, RandomKey key,
             const BatchPart& batch);

// For a packed row of 1 x tokens x ...: a token's numbers go by its example's place in the batch,
// and by its position in that example.
Value random_by_token(const Shape& shape, const Distribution& distribution, RandomKey key,
                      Value examples, Value positions);

bool draws_numbers(const Node& node);

}  // namespace lockstep::inline graph
