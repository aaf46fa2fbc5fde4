// Picking slices along an axis by index, and its transpose. Arrays are outer x slices x columns.
#pragma once

#include "kernels/skeleton.h"

namespace lockstep::inline kernels {

struct TakeGeometry {
  const float* indices;  // An index outside [0, slices) gives zeros.
  Divisor picks;         // The number of indices.
  Index slices;
  Index columns;

  LOCKSTEP_HOST_DEVICE Index slice_of(Index pick) const {
    const float index = indices[pick];
    return index >= 0 && index < static_cast<float>(slices) ? static_cast<Index>(index) : -1;
  }
};

// A row is a pick.
struct Take : MapKernel {
  TakeGeometry geometry;
  TypedPointer table;
  float* picked;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    Index outer = row;
    const Index slice = geometry.slice_of(geometry.picks.split(outer));
    return [=, this](auto lanes) {
      FloatsOf<decltype(lanes)> values = 0;
      if (slice >= 0)
        values = lanes.load(table + (outer * geometry.slices + slice) * geometry.columns);
      lanes.store(picked + row * geometry.columns, values);
    };
  }
};

// Adds picks to a table. Row r owns the slices whose index is r modulo `owners`, and goes through
// the picks in order. So no two threads write one slice, and the sum is the same every time.
struct AddPicks : MapKernel {
  TakeGeometry geometry;
  const float* picked;
  float* table;
  Index owners;  // A power of two.

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    return [this, outer = row / owners, owner = row % owners](auto lanes) {
      const Index picks = geometry.picks.value();
      for (Index pick = 0; pick < picks; ++pick) {
        const Index slice = geometry.slice_of(pick);
        if (slice < 0 || (slice & (owners - 1)) != owner) continue;
        float* total = table + (outer * geometry.slices + slice) * geometry.columns;
        lanes.store(total, lanes.load(total) +
                               lanes.load(picked + (outer * picks + pick) * geometry.columns));
      }
    };
  }
};

}  // namespace lockstep::inline kernels
