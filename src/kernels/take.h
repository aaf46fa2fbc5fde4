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

// Picks are ordered by their slices and then by their numbers, so no two are equal.
struct alignas(8) Pick {
  LOCKSTEP_HOST_DEVICE bool precedes(Pick other) const {
    return slice != other.slice ? slice < other.slice : number < other.number;
  }

  std::int32_t slice;  // -1 for none.
  std::int32_t number;
};

// Returns how many picks of a sorted run precede `pick`.
LOCKSTEP_HOST_DEVICE Index count_preceding(const Pick* run, Index length, Pick pick) {
  Index count = 0;
  for (; length > 0; length /= 2) {
    if (run[count + length / 2].precedes(pick)) count += (length + 1) / 2;
  }
  return count;
}

// One round of a merge sort, which merges each kWays adjacent runs. A column is a pick, and its new
// place is the number of picks in those runs that precede it.
struct MergePicks : ScalarMapKernel {
  static constexpr Index kWays = 16;

  TakeGeometry geometry;
  const Pick* runs;  // Null in the first round, whose runs are the single indices.
  Index run_length;
  Pick* merged;

  LOCKSTEP_HOST_DEVICE Pick unsorted(Index number) const {
    return {static_cast<std::int32_t>(geometry.slice_of(number)),
            static_cast<std::int32_t>(number)};
  }

  LOCKSTEP_HOST_DEVICE auto operator()(Index /*row*/) const {
    return [this](Lanes<1> lanes) {
      const Index picks = geometry.picks.value();
      const Pick pick = runs == nullptr ? unsorted(lanes.column) : runs[lanes.column];
      const Index first = lanes.column - lanes.column % (kWays * run_length);
      Index place = first;
      for (Index run = first; run < first + kWays * run_length && run < picks; run += run_length) {
        const Index length = run + run_length < picks ? run_length : picks - run;
        place += runs == nullptr ? Index{unsorted(run).precedes(pick)}
                                 : count_preceding(runs + run, length, pick);
      }
      merged[place] = pick;
    };
  }
};

// Adds picks to a table. A row is a place in the sorted picks, and the first row of each slice adds
// all its picks, in order. So no two threads write one slice, and the sum is the same every time.
struct AddPicks : MapKernel {
  TakeGeometry geometry;
  const Pick* sorted;
  const float* picked;
  float* table;

  LOCKSTEP_HOST_DEVICE auto operator()(Index row) const {
    Index outer = row;
    const Index picks = geometry.picks.value();
    const Index place = geometry.picks.split(outer);
    const std::int32_t slice = sorted[place].slice;
    const bool is_first = slice >= 0 && (place == 0 || sorted[place - 1].slice != slice);
    Index count = is_first ? 1 : 0;
    if (is_first && place + 1 < picks && sorted[place + 1].slice == slice)
      count = count_preceding(sorted + place, picks - place, {slice + 1, 0});
    return [=, this](auto lanes) {
      if (count == 0) return;
      float* const destination = table + (outer * geometry.slices + slice) * geometry.columns;
      auto total = lanes.load(destination);
      for (Index i = place; i < place + count; ++i)
        total = total + lanes.load(picked + (outer * picks + sorted[i].number) * geometry.columns);
      lanes.store(destination, total);
    };
  }
};

}  // namespace lockstep::inline kernels
