// The positive elements of an array, as a bit each.
#pragma once

#include "graph/graph.h"

namespace lockstep::inline graph {

// Whether a mask can cover it.
bool is_maskable(const Shape& shape);

// Both ends of a mask see their arrays in one layout. They have no gradients.
Value positive_mask(Value x, Layout layout);
Value masked(Value x, Value mask, Layout layout);

}  // namespace lockstep::inline graph
