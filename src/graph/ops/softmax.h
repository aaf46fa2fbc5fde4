// A softmax with its loss, in one op.
#pragma once

#include "graph/graph.h"

namespace lockstep::inline graph {

// The logarithm of the softmax at each label, or 0 where the label is -1. The labels and the result
// have the scores' shape, with size 1 along `axis`.
Value log_likelihood(Value scores, Value labels, int axis);

// The axis of the classes, if the node is a log_likelihood. Its inputs are then the scores, their
// maxima and the labels.
std::optional<int> class_axis_of_likelihood(const Node& node);

}  // namespace lockstep::inline graph
