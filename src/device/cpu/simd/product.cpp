#include "device/cpu/simd/product.h"

namespace lockstep::cpu::LOCKSTEP_SIMD {
namespace {

// A band of the left factor is about the first cache, and a block of the right one stays in the
// second.
constexpr Index kBandFloats = 3 << 10;
constexpr Index kBandUnit = 12;  // Whole tiles of any height.
constexpr Index kBlockFloats = 48 << 10;

// Computes `Rows` rows of a product that is one panel wide. `Adds` says whether it may add to an
// earlier result or an addend, which a shallow product cannot afford to ask for each row.
template <int Rows, int Vectors, bool Adds>
[[gnu::always_inline]] inline void multiply_tile(const Product& product, Index first_row,
                                                 Lookahead& lookahead) {
  lookahead.step();
  const Index last = product.columns - kWidth;
  const auto column = [&](int vector) { return vector + 1 < Vectors ? vector * kWidth : last; };
  const float* left[Rows];
  Vector sums[Rows][Vectors];
  LOCKSTEP_UNROLLED for (int i = 0; i < Rows; ++i) {
    left[i] = product.left + product.left_rows[first_row + i];
    asm("" : "+r"(left[i]));  // Keeps the compiler from moving the sum into the loop.
  }
  LOCKSTEP_UNROLLED for (int j = 0; j < Vectors; ++j) {
    const float* bias = product.epilogue.bias;
    const Vector start = bias != nullptr ? load(bias + column(j)) : Vector{};
    LOCKSTEP_UNROLLED for (int i = 0; i < Rows; ++i) sums[i][j] = start;
  }
  if (product.depth >= 32) {
    LOCKSTEP_UNROLLED for (int i = 0; i < Rows; ++i) {
      const float* result = product.result + product.result_rows[first_row + i];
      for (int j = 0; j < Vectors * kWidth; j += kLine) prefetch_for_writing(result + j);
      if (!Adds || !product.epilogue.addend.is_given()) continue;
      const float* addend = product.epilogue.addend.floats() + product.result_rows[first_row + i];
      for (int j = 0; j < Vectors * kWidth; j += kLine) __builtin_prefetch(addend + j);
    }
  }
  const float* right = product.right;
  // Every instruction besides the arithmetic counts when two threads share a core.
#pragma GCC unroll 4
  for (Index k = 0; k < product.depth; ++k) {
    Vector factors[Vectors];
    LOCKSTEP_UNROLLED for (int j = 0; j < Vectors; ++j) factors[j] = load(right + column(j));
    LOCKSTEP_UNROLLED for (int i = 0; i < Rows; ++i) {
      const float factor = left[i][product.left_depths[k]];
      LOCKSTEP_UNROLLED for (int j = 0; j < Vectors; ++j) sums[i][j] += factor * factors[j];
    }
    right += Vectors * kWidth;
  }
  LOCKSTEP_UNROLLED for (int i = 0; i < Rows; ++i) {
    float* result = product.result + product.result_rows[first_row + i];
    if (Adds && product.adds) {
      LOCKSTEP_UNROLLED for (int j = 0; j < Vectors; ++j) sums[i][j] += load(result + column(j));
    }
    if (Adds && product.epilogue.addend.is_given()) {
      const float* addend = product.epilogue.addend.floats() + (result - product.result);
      LOCKSTEP_UNROLLED for (int j = 0; j < Vectors; ++j) sums[i][j] += load(addend + column(j));
    }
    if (product.epilogue.relu) {
      LOCKSTEP_UNROLLED for (int j = 0; j < Vectors; ++j) sums[i][j] =
          activated(product.epilogue, sums[i][j]);
    }
    LOCKSTEP_UNROLLED for (int j = 0; j < Vectors; ++j) store(result + column(j), sums[i][j]);
  }
}

template <int Vectors, bool Adds>
[[gnu::noinline]] void multiply_rows(const Product& product, Range rows, Lookahead& lookahead) {
  Index row = rows.first;
  const auto take_tiles = [&]<int Rows>() __attribute__((always_inline)) {
    for (; row + Rows <= rows.end(); row += Rows)
      multiply_tile<Rows, Vectors, Adds>(product, row, lookahead);
  };
  if constexpr (6 * Vectors <= kTileVectors) take_tiles.template operator()<Vectors == 1 ? 8 : 6>();
  take_tiles.template operator()<4>();
  take_tiles.template operator()<2>();
  take_tiles.template operator()<1>();
}

template <int Vectors>
void multiply_panel(const Product& product, Range rows, Lookahead& lookahead) {
  product.adds || product.epilogue.addend.is_given()
      ? multiply_rows<Vectors, true>(product, rows, lookahead)
      : multiply_rows<Vectors, false>(product, rows, lookahead);
}

void transpose_4x4(const float* from, Index from_step, float* to, Index to_step) {
  using Four [[gnu::vector_size(4 * sizeof(float)), gnu::aligned(sizeof(float))]] = float;
  Four rows[4];
  for (int i = 0; i < 4; ++i) rows[i] = *reinterpret_cast<const Four*>(from + i * from_step);
  LOCKSTEP_UNROLLED for (int round = 0; round < 2; ++round) {
    const Four a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    rows[0] = Four{a[0], c[0], a[1], c[1]};
    rows[1] = Four{a[2], c[2], a[3], c[3]};
    rows[2] = Four{b[0], d[0], b[1], d[1]};
    rows[3] = Four{b[2], d[2], b[3], d[3]};
  }
  for (int i = 0; i < 4; ++i) *reinterpret_cast<Four*>(to + i * to_step) = rows[i];
}

// With these constant steps, the compiler moves whole vectors.
void interleave_colours(const float* planes, Index plane_step, Index pixels, float* __restrict to) {
  for (Index j = 0; j < pixels; ++j) {
    for (int i = 0; i < 3; ++i) to[3 * j + i] = planes[i * plane_step + j];
  }
}

}  // namespace

void transpose(const float* from, Index rows, Index from_step, Index columns, float* to,
               Index to_step) {
  if (rows == 3 && to_step == 3) return interleave_colours(from, from_step, columns, to);
  if (rows < 4 || columns < 4) {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j) to[j * to_step + i] = from[i * from_step + j];
    }
    return;
  }
  for (Index band = 0; band < rows; band += kLine) {
    for (Index column = 0; column < columns; column += 4) {
      for (Index row = band; row < std::min(band + kLine, rows); row += 4) {
        const Index i = std::min(row, rows - 4);
        const Index j = std::min(column, columns - 4);
        transpose_4x4(from + i * from_step + j, from_step, to + j * to_step + i, to_step);
      }
    }
  }
}

void pack(const float* matrix, Index depth, Index depth_step, Index columns, Index column_step,
          float* packed) {
  if (column_step != 1) {
    return for_each_panel(columns, [&](const Panel& panel) {
      transpose(matrix + panel.first * column_step, panel.count, column_step, depth,
                packed + panel.first * depth, panel.step());
    });
  }
  Range{0, depth}.for_each_block(8, [&](Range band) {
    for_each_panel(columns, [&](const Panel& panel) {
      for (Index k = band.first; k < band.end(); ++k) {
        const float* from = matrix + k * depth_step + panel.first;
        float* to = packed + panel.first * depth + k * panel.step();
        for_each_vector(panel.count, [&](Index i) { store(to + i, load(from + i)); });
      }
    });
  });
}

void multiply(const Product& product, Lookahead& lookahead) {
  const Index band_rows =
      product.columns <= kPanelColumns
          ? product.rows
          : kBandUnit * std::clamp<Index>(
                            kBandFloats / kBandUnit / std::max<Index>(product.depth, 1), 1, 4);
  const Index block_depth = product.depth <= kBlockDepth
                                ? product.depth
                                : divide_up(product.depth, divide_up(product.depth, kBlockDepth));
  Product part = product;
  part.epilogue = {};
  for (Index k = 0; k < product.depth; k += block_depth, part.adds = true) {
    part.depth = std::min(block_depth, product.depth - k);
    part.left_depths = product.left_depths + k;
    const bool is_last = k + part.depth == product.depth && !product.epilogue.is_empty();
    for (Index first = 0, end = 0; first < product.columns; first = end) {
      for (Index row = 0; row < product.rows; row += band_rows) {
        const Range band{row, std::min(band_rows, product.rows - row)};
        for (end = first; end < product.columns && (end - first) * part.depth < kBlockFloats;) {
          const Panel panel(end, product.columns);
          part.columns = panel.count;
          part.right = product.right + panel.first * product.depth + k * panel.step();
          part.result = product.result + panel.first;
          if (is_last) part.epilogue = product.epilogue.from(0, panel.first);
          switch (panel.vectors) {
            case 1: multiply_panel<1>(part, band, lookahead); break;
            case 2: multiply_panel<2>(part, band, lookahead); break;
            case 3: multiply_panel<3>(part, band, lookahead); break;
            default: multiply_panel<kPanelVectors>(part, band, lookahead);
          }
          end = panel.end();
        }
      }
    }
  }
}

}  // namespace lockstep::cpu::LOCKSTEP_SIMD
