// The positive elements of an array, as a bit each.
#pragma once

#include "graph/graph.h"

namespace lockstep::inline graph {

// Whether an array of this shape can have a mask.
bool is_maskable(const Shape& shape);

// A mask must be made and applied with the same layout. Neither op has a gradient.
Value positive_mask(Value x, Layout layout);
Value masked(Value x, Value mask, Layout layout);

}  // namespace lockstep::inline graph
