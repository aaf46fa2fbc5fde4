// The matrix product under the direct and Winograd convolutions, and under attention.
#pragma once

#include "device/cpu/simd/lookahead.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {

// The most vectors in a tile of the result, which stays in registers, and across it.
inline constexpr int kTileVectors = kWidth == 16 ? 24 : 12;
inline constexpr int kPanelVectors = kWidth == 16 ? 4 : 3;

inline constexpr Index kBlockDepth = 768;

// Ranges of columns that are cut at multiples of this have the panels that the whole has.
inline constexpr Index kPanelColumns = kPanelVectors * kWidth;

// A right factor is packed as panels of adjacent columns, each a row-major matrix that starts at
// `depth` times its first column.
struct Panel : Range {
  Panel(Index first_column, Index columns) : Range{first_column, columns - first_column} {
    // A full panel must not leave a single vector, which would have no neighbour to overlap.
    const Index left = divide_up(count, kWidth);
    vectors = left == kPanelVectors + 1 ? kPanelVectors - 1 : std::min<Index>(left, kPanelVectors);
    count = std::min(count, step());
  }

  Index step() const { return vectors * kWidth; }

  Index vectors;
};

template <class Visit>
[[gnu::always_inline]] inline void for_each_panel(Index columns, const Visit& visit) {
  for (Panel panel(0, columns); panel.count > 0; panel = {panel.end(), columns}) visit(panel);
}

inline Index packed_size(Index depth, Index columns) { return depth * round_up(columns, kWidth); }

// Packs a matrix that has the given steps, one of which is 1.
void pack(const float* matrix, Index depth, Index depth_step, Index columns, Index column_step,
          float* packed);

void transpose(const float* from, Index rows, Index from_step, Index columns, float* to,
               Index to_step);

// Tables of offsets let a factor be the windows of an image, or a transpose, without a copy.
struct Product {
  Index rows;
  Index columns;  // At least kWidth.
  Index depth;
  const float* left;  // Element (i, k) is at left_rows[i] + left_depths[k].
  const Index* left_rows;
  const Index* left_depths;
  const float* right;  // Packed.
  float* result;
  const Index* result_rows;
  bool adds = false;  // To what the result holds. Only then may its rows overlap.
  Epilogue epilogue;
};

void multiply(const Product& product, Lookahead& lookahead);

// About how many steps of its lookahead a product takes.
inline Index product_steps(Index rows, Index columns, Index depth) {
  return divide_up(rows, 6) * std::max<Index>(6 * columns / (kTileVectors * kWidth), 1) *
         divide_up(depth, kBlockDepth);
}

// Fills a table with the first multiples of a step, and returns it.
inline const Index* multiples(Index step, Index count, Index* table) {
  for (Index i = 0; i < count; ++i) table[i] = i * step;
  return table;
}

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
