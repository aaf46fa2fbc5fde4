// A tensor-parallel rank's part of an array.
#pragma once

#include "core/lazy_tensor.h"

namespace lockstep::inline graph {

// The axis consists of `sections`, each of `units` equal runs, such as heads. A rank has the same
// units of every section.
struct TensorSlice {
  bool operator==(const TensorSlice&) const = default;

  Shape of(const Shape& whole) const { return whole.with(axis, whole[axis] / units * count); }
  // Gives the slice's values, and asks `source` for no others.
  ValueSource of(const Shape& whole, ValueSource source) const;

  int axis;
  Index sections;
  Index units;
  Index first;
  Index count;
};

}  // namespace lockstep::inline graph
