// Interleaves the vectors of a step, whose long chains of instructions would otherwise fill the
// processor's queue one after another.
#ifndef __clang__
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "device/cpu/simd/tiles.h"

#include "device/cpu/simd/product.h"
#include "device/cpu/simd/steps.h"

namespace lockstep::cpu {
namespace LOCKSTEP_SIMD {
namespace {

// The elements of an array that a tile covers.
struct TileView {
  bool is_flat() const {
    return (column_stride == 1 || columns == 1) && (rows == 1 || row_stride == columns);
  }
  bool is_transposed() const { return row_stride == 1 && column_stride > 1 && !start.is_half(); }

  // Whether the steps can work on the array itself, which they do in whole vectors.
  bool can_be_slot() const { return is_flat() && !start.is_half() && rows * columns % kWidth == 0; }

  // Calls `visit(row, stride, lanes, floats)`, where `floats` is that row in a buffer.
  template <class Visit>
  void for_each_pack(float* buffer, const Visit& visit) const {
    const TileView view = is_flat() ? TileView{start, 1, 0, rows * columns, 1} : *this;
    const auto cover = [&]<int N>(Lanes<N>) {
      for (Index row = 0; row < view.rows; ++row) {
        const TypedPointer first = start + row * view.row_stride;
        for (Index column = 0; column < view.columns; column += N) {
          visit(first, view.column_stride, Lanes<N>{std::min(column, view.columns - N)},
                buffer + row * view.columns);
        }
      }
    };
    view.columns >= kWidth ? cover(Lanes<kWidth>())
    : view.columns >= 4    ? cover(Lanes<4>())
                           : cover(Lanes<1>());
  }

  TypedPointer start;
  Index rows;
  Index row_stride;
  Index columns;
  Index column_stride;
};

// The buffer has room for a vector past its end.
[[gnu::flatten, gnu::noinline]] void gather(const TileView view, float* buffer) {
  if (view.column_stride == 0) {
    for (Index row = 0; row < view.rows; ++row, buffer += view.columns) {
      const Vector repeated = view.start[row * view.row_stride] - Vector{};
      for (Index column = 0; column < view.columns; column += kWidth)
        store(buffer + column, repeated);
    }
  } else if (view.is_transposed()) {
    transpose(view.start.floats(), view.columns, view.column_stride, view.rows, buffer,
              view.columns);
  } else {
    view.for_each_pack(buffer, [](TypedPointer row, Index stride, auto lanes, float* floats) {
      lanes.store(floats, lanes.load(row, stride));
    });
  }
}

[[gnu::flatten, gnu::noinline]] void scatter(float* buffer, const TileView view) {
  if (view.is_transposed()) {
    return transpose(buffer, view.rows, view.columns, view.columns, view.start.floats(),
                     view.column_stride);
  }
  view.for_each_pack(buffer, [](TypedPointer row, Index stride, auto lanes, const float* floats) {
    lanes.store(row, stride, lanes.load(floats));
  });
}

template <class Combination, int N>
double combine_lanes(Pack<N> pack) {
  if constexpr (N == 1) {
    return pack[0];
  } else {
    const auto* floats = reinterpret_cast<const float*>(&pack);
    return combine_lanes<Combination>(
        Combination::combine(Lanes<N / 2>{0}.load(floats), Lanes<N / 2>{N / 2}.load(floats)));
  }
}

template <class Combination>
[[gnu::flatten, gnu::noinline]] void reduce_each_row(const float* tile, Index rows, Index columns,
                                                     float* results) {
  for (Index row = 0; row < rows; ++row, tile += columns) {
    double total = Combination::kIdentity;
    Index column = 0;
    while (column + kWidth <= columns) {
      Pack<kWidth> run = Combination::kIdentity;
      const Index end = std::min(column + kFloatRun * kWidth, columns);
      for (; column + kWidth <= end; column += kWidth)
        run = Combination::combine(run, Lanes<kWidth>{column}.load(tile));
      total = Combination::combine(total, combine_lanes<Combination>(run));
    }
    for (; column < columns; ++column) total = Combination::combine(total, double{tile[column]});
    results[row] = static_cast<float>(total);
  }
}

// Moves the rows of a slot into the totals, and leaves the slot empty.
template <class Combination>
[[gnu::flatten, gnu::noinline]] void flush(float* slot, Index rows, Index columns, Index floats,
                                           double* totals) {
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column)
      totals[column] = Combination::combine(totals[column], double{slot[row * columns + column]});
  }
  for (Index i = 0; i < floats; i += kWidth) store(slot + i, Combination::kIdentity - Vector{});
}

class TileInterpreter {
 public:
  TileInterpreter(const TileProgram& program, const TileRange& range, TileState& state)
      : program_(program),
        state_(state),
        range_(range),
        columns_(range.columns.end - range.columns.first),
        tile_rows_(std::min(program.rows_of_tile(columns_), range.rows.end - range.rows.first)) {
    const Fusion& fusion = program.fusion;
    for (std::size_t i = 0; i < fusion.arrays.size(); ++i) {
      const auto& [start, strides] = fusion.arrays[i];
      arrays_[i] = {start + (range.columns.first * strides[0] + fusion.offset(i, range.plane)), 0,
                    strides[1], columns_, strides[0]};
    }
    if (state.columns == 0) prepare_slots();
  }

  void run(double* totals) {
    Index gathered = 0;  // Tiles in the totals' slots.
    for (Index row = range_.rows.first; row < range_.rows.end; row += tile_rows_) {
      const Index rows = std::min(tile_rows_, range_.rows.end - row);
      // The last vector of a short tile would add its spare lanes to the next row's totals.
      if (gathered == kFloatRun || (rows < tile_rows_ && rows * columns_ % kWidth != 0)) {
        flush_totals(tile_rows_, totals);
        gathered = 0;
      }
      for (const TileStage& stage : program_.stages) {
        if (stage.kind != TileStage::Invariant || (row == range_.rows.first && has_moved(stage)))
          run_stage(stage, row, rows);
      }
      if (++gathered == 1) gathered_rows_ = rows;
      if (row == range_.rows.first && program_.only_maps()) row = repeat_in_place(row);
    }
    flush_totals(gathered_rows_, totals);
  }

 private:
  float* buffer(int slot) const { return state_.buffers() + program_.buffers[slot]; }

  void prepare_slots() {
    for (int slot = 0; slot < std::ssize(program_.buffers); ++slot)
      state_.slots[slot] = buffer(slot);
    for (const auto& [slot, number] : program_.constants) {
      for (Index i = 0; i < TileProgram::kBlockFloats; i += kWidth)
        store(buffer(slot) + i, number - Vector{});
    }
    flush_totals(0, nullptr, program_.tile_floats);
    state_.columns = columns_;
    state_.floats = 0;
  }

  // Whether the invariant stage must run again, which the caller then does.
  bool has_moved(const TileStage& stage) {
    bool moved = state_.columns != columns_ || state_.floats < tile_rows_ * columns_;
    for (const auto& [slot, array] : stage.loads) {
      const void* start = arrays_[array].start.address;
      moved = moved || state_.invariant_starts[array] != start;
      state_.invariant_starts[array] = start;
    }
    if (moved) {
      state_.columns = columns_;
      state_.floats = tile_rows_ * columns_;
    }
    return moved;
  }

  TileView view_of(int array, TileStage::Kind kind, Index row, Index rows) const {
    TileView view = arrays_[array];
    view.start = view.start + row * view.row_stride;
    view.rows = rows;
    if (kind == TileStage::Rows) return {view.start, 1, 0, rows, view.row_stride};
    return view;
  }

  void run_stage(const TileStage& stage, Index row, Index rows) {
    float** const slots = state_.slots;
    for (const auto& [slot, array] : stage.loads) {
      const TileView view = view_of(array, stage.kind, row, rows);
      slots[slot] = view.can_be_slot() ? view.start.floats() : buffer(slot);
      if (!view.can_be_slot()) gather(view, slots[slot]);
    }
    for (const auto& [row_slot, element_slot, unused] : stage.broadcasts)
      gather({slots[row_slot], rows, 1, columns_, 0}, slots[element_slot]);

    // Each strip computes the values of whole rows, but only the first one stores them.
    const bool stores = stage.kind != TileStage::Rows || range_.columns.first == 0;
    for (const auto& [slot, array] : stage.stores) {
      const TileView view = view_of(array, stage.kind, row, rows);
      slots[slot] = stores && view.can_be_slot() ? view.start.floats() : buffer(slot);
    }
    run_steps(stage.steps.data(), slots, stage.kind == TileStage::Rows ? rows : rows * columns_);
    for (const auto& [slot, array] : stage.stores) {
      if (stores && slots[slot] == buffer(slot))
        scatter(slots[slot], view_of(array, stage.kind, row, rows));
    }

    for (const auto& [row_slot, element_slot, reduction] : stage.reductions) {
      (reduction == Reduction::Sum
           ? reduce_each_row<Sum>
           : reduce_each_row<Largest>)(slots[element_slot], rows, columns_, slots[row_slot]);
    }
  }

  // If the tile at `row` has needed no copies, the following whole ones only move its slots on.
  // Returns the row of the last tile that has run.
  Index repeat_in_place(Index row) {
    const TileStage& stage = program_.stages.back();
    float** const slots = state_.slots;
    const auto is_copy = [&](TileStage::Transfer transfer) {
      return slots[transfer.slot] == buffer(transfer.slot);
    };
    for (const auto* transfers : {&stage.loads, &stage.stores}) {
      if (std::any_of(transfers->begin(), transfers->end(), is_copy)) return row;
    }
    for (; row + 2 * tile_rows_ <= range_.rows.end; row += tile_rows_) {
      for (const auto* transfers : {&stage.loads, &stage.stores}) {
        for (const auto& [slot, array] : *transfers)
          slots[slot] += tile_rows_ * arrays_[array].row_stride;
      }
      run_steps(stage.steps.data(), slots, tile_rows_ * columns_);
    }
    return row;
  }

  void flush_totals(Index rows, double* totals, Index floats = 0) const {
    for (std::size_t i = 0; i < program_.totals.size(); ++i) {
      const TileProgram::Total& total = program_.totals[i];
      (total.reduction == Reduction::Sum
           ? flush<Sum>
           : flush<Largest>)(buffer(total.slot), rows, columns_,
                             std::max(floats, tile_rows_ * columns_),
                             rows > 0 ? totals + i * program_.strip : nullptr);
    }
  }

  const TileProgram& program_;
  TileState& state_;
  TileRange range_;
  Index columns_;
  Index tile_rows_;
  Index gathered_rows_ = 0;
  TileView arrays_[Fusion::kMostArrays];
};

}  // namespace
}  // namespace LOCKSTEP_SIMD

template <>
[[gnu::flatten]] void run_tiles<LOCKSTEP_SIMD_WIDTH>(const TileProgram& program,
                                                     const TileRange& range, TileState& state,
                                                     double* totals) {
  LOCKSTEP_SIMD::TileInterpreter(program, range, state).run(totals);
}

}  // namespace lockstep::cpu
