// How the threads divide the pixels and channels of a convolution's result.
#pragma once

#include "device/cpu/simd/team.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {

// The channels are taken in rounds, whose weights fit the cache. Threads with the same pixels each
// prepare the input, and those with the same channels the weights, so the grid balances the two.
class Grid {
 public:
  struct Cell {
    Index row_part;
    Range rows;
    Range columns;
  };

  static constexpr Index kUsualUnit = 32;

  // Columns are cut at multiples of `unit`. Weights that are packed already cost a thread little,
  // so it rather keeps to its own pixels, which it has also computed for the layer before.
  Grid(int threads, Index rows, Index pixels_per_row, Index columns, Index weights_per_column,
       Index unit = kUsualUnit, bool are_packed = false)
      : rows_(rows), columns_(columns), unit_(unit) {
    constexpr Index kWeightsPerThread = 1 << 20;
    const Index weights_cost = are_packed ? 8 : 32;  // In pixels.
    const Index units = std::max<Index>(columns / unit_, 1);
    double least_cost = 0;
    for (Index parts = 1; parts <= std::min<Index>(threads, units); ++parts) {
      const Index row_parts = std::min(threads / parts, rows);
      const double cost =
          static_cast<double>(divide_up(rows, row_parts) * pixels_per_row + weights_cost) *
          static_cast<double>(divide_up(units, parts) * unit_ + 16);
      if (parts > 1 && cost >= least_cost) continue;
      least_cost = cost;
      row_parts_ = row_parts;
      column_parts_ = parts;
    }
    rounds_ = std::clamp<Index>(columns * weights_per_column / (kWeightsPerThread * column_parts_),
                                1, std::max<Index>(units / (2 * column_parts_), 1));
    most_columns_ = divide_up(units, rounds_ * column_parts_) * unit_ + columns % unit_;
  }

  Index rounds() const { return rounds_; }
  Index row_parts() const { return row_parts_; }
  Index most_columns() const { return most_columns_; }
  Index most_columns_of_round() const { return std::min(most_columns_ * column_parts_, columns_); }
  Range columns_of(Index round) const { return Range{0, columns_}.part(round, rounds_, unit_); }

  // Calls `body` with each thread that has work in the round, and its cell.
  template <class Body>
  void run(const Team& team, Index round, const Body& body) const {
    team.run([&](int thread) {
      if (thread < row_parts_ * column_parts_) body(thread, cell(thread, round));
    });
  }

  // Within run(), calls `visit(rows, columns)` for a thread's blocks and then for others', which
  // have its own columns unless any will do.
  template <class Visit>
  void take_blocks(const Team& team, int thread, Index round, Index most_rows, bool any_columns,
                   const Visit& visit) const {
    team.take_blocks(
        thread, row_parts_ * column_parts_, any_columns ? 1 : column_parts_, most_rows,
        [&](int owner) { return cell(owner, round).rows; },
        [&](int owner, Range rows) { visit(rows, cell(owner, round).columns); });
  }

  // Visits blocks likewise, where any columns will do and cutting them costs little. A cell of few
  // blocks is cut by columns as well, so that some are left to take.
  template <class Visit>
  void take_tiles(const Team& team, int thread, Index round, Index most_rows,
                  const Visit& visit) const {
    constexpr Index kEnoughTiles = 6;
    const auto blocks_of = [&](const Cell& own) { return divide_up(own.rows.count, most_rows); };
    const auto slabs_of = [&](const Cell& own) {
      const Index wanted = team.threads() > 1 ? kEnoughTiles / blocks_of(own) : 1;
      return std::max<Index>(std::min(wanted, own.columns.count / (2 * unit_)), 1);
    };
    team.take_blocks(
        thread, row_parts_ * column_parts_, 1, 1,
        [&](int owner) {
          return Range{0, blocks_of(cell(owner, round)) * slabs_of(cell(owner, round))};
        },
        [&](int owner, Range tile) {
          const Cell own = cell(owner, round);
          const Index blocks = blocks_of(own);
          visit(own.rows.part(tile.first % blocks, blocks),
                own.columns.part(tile.first / blocks, slabs_of(own), unit_));
        });
  }

 private:
  Cell cell(int thread, Index round) const {
    const Index row_part = thread / column_parts_;
    return {row_part, Range{0, rows_}.part(row_part, row_parts_),
            columns_of(round).part(thread % column_parts_, column_parts_, unit_)};
  }

  Index rows_;
  Index columns_;
  Index unit_;
  Index row_parts_ = 1;
  Index column_parts_ = 1;
  Index rounds_;
  Index most_columns_;
};

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
