// Tensor parallelism: cuts a forward graph, with its weights, down to one rank's slices.
#pragma once

#include <map>

#include "graph/graph.h"
#include "graph/tensor_slice.h"

namespace lockstep::inline graph {

// It knows no layers. It follows each axis that a product sums its weights over, through all ops
// that keep the slices of that axis apart. If only products and lookups end the trail, the ranks
// share the axis, and the results of those are partial sums, which it all-reduces. So it finds the
// heads of attention, the hidden units of a perceptron and the vocabulary, but not the features
// that a norm reads. The sampler gets its logits through an all-gather.
//
// The `whole` values stay so. Returns the slice of each value that it has cut. Throws Error if an
// attention has too few heads for the ranks.
std::map<ValueId, TensorSlice> split_tensors(Graph& graph, const Values& whole, int rank,
                                             int ranks);

}  // namespace lockstep::inline graph
