// The product with weights that are packed in 16 bits, and widened in registers.
//
// The weights are packed as strips of adjacent columns, each a row-major matrix, so that a thread
// reads them as one stream. Each sum runs in the order of depth, whatever the rows and the threads.
#ifdef __F16C__
#include <immintrin.h>
#endif

#include "device/cpu/row_copy.h"
#include "device/cpu/simd/half_product.h"
#include "device/cpu/simd/team.h"
#include "kernels/lanes.h"

namespace lockstep::cpu {
namespace LOCKSTEP_SIMD {
namespace {

constexpr Index kPair = Index{2} * kWidth;  // The columns of two vectors.
constexpr Index kStripWidth = 2 * kPair;
constexpr int kTileRows = 6;
constexpr Index kBlockRows = 8 * kTileRows;
constexpr Index kBlockSums = 8 << 10;  // That are gathered for one call of the epilogues.

// Where a column lies in a row of its strip. A 32-bit word of BF16 holds a lane of both vectors of
// a pair, so that a shift and a mask widen them.
Index place_in_strip(Index column, DataType type) {
  if (type != DataType::BFloat16) return column;
  return column / kPair * kPair + column % kWidth * 2 + column % kPair / kWidth;
}

Vector widen(const std::uint16_t* pair, int vector, BFloat16 /*format*/) {
  const auto words =
      reinterpret_cast<Pack<kWidth>::Words>(load(reinterpret_cast<const float*>(pair)));
  return reinterpret_cast<Vector>(vector == 0 ? words << 16 : words & 0xFFFF0000);
}

Vector widen(const std::uint16_t* pair, int vector, Float16 /*format*/) {
  const std::uint16_t* const halves = pair + Index{vector} * kWidth;
#if LOCKSTEP_SIMD_WIDTH == 16
  return _mm512_maskz_cvtph_ps(0xFFFF, _mm256_load_si256(reinterpret_cast<const __m256i*>(halves)));
#elif LOCKSTEP_SIMD_WIDTH == 8
  return _mm256_cvtph_ps(_mm_load_si128(reinterpret_cast<const __m128i*>(halves)));
#else
  return Lanes<kWidth>{0}.load(halves, Float16()).lanes;
#endif
}

struct StripTile {
  Index depth;
  const float* left;             // Dense rows.
  const std::uint16_t* weights;  // A pair in the first row of a strip.
  float* sums;
  Index sums_step;
  const std::uint16_t* ahead;  // What to prefetch, which moves on by `pace` at each depth.
  Index pace;
};

template <class Half, int Rows, int Pairs>
[[gnu::noinline, gnu::flatten]] void multiply_tile(const StripTile& tile) {
  const Index depth = tile.depth, pace = tile.pace;
  const std::uint16_t* ahead = tile.ahead;
  const float* left[Rows];
  LOCKSTEP_UNROLLED for (int i = 0; i < Rows; ++i) {
    left[i] = tile.left + i * depth;
    asm("" : "+r"(left[i]));  // Keeps the compiler from moving the sum into the loop.
  }
  Vector sums[Rows][2 * Pairs] = {};
#pragma GCC unroll 4
  for (Index k = 0; k < depth; ++k, ahead += pace) {
    for (Index i = 0; i < Pairs * kPair; i += 2 * kLine) __builtin_prefetch(ahead + i, 0, 3);
    LOCKSTEP_UNROLLED for (int pair = 0; pair < Pairs; ++pair) {
      const std::uint16_t* const weights = tile.weights + k * kStripWidth + pair * kPair;
      const Vector low = widen(weights, 0, Half()), high = widen(weights, 1, Half());
      LOCKSTEP_UNROLLED for (int i = 0; i < Rows; ++i) {
        sums[i][2 * pair] += left[i][k] * low;
        sums[i][2 * pair + 1] += left[i][k] * high;
      }
    }
  }
  LOCKSTEP_UNROLLED for (int i = 0; i < Rows; ++i) {
    LOCKSTEP_UNROLLED for (int j = 0; j < 2 * Pairs; ++j) {
      store(tile.sums + i * tile.sums_step + j * kWidth, sums[i][j]);
    }
  }
}

template <class Half>
void multiply_strip(Index rows, StripTile tile) {
  // One or two rows take a single pass, which waits for memory. It is fastest to prefetch 1 KB
  // ahead.
  if (rows <= 2) {
    tile.ahead = tile.weights + 512;
    tile.pace = kStripWidth;
    return rows == 1 ? multiply_tile<Half, 1, 2>(tile) : multiply_tile<Half, 2, 2>(tile);
  }
  // More rows take several passes, over which they prefetch the next strip evenly.
  tile.ahead = tile.weights + tile.depth * kStripWidth;
  tile.pace = divide_up(kPair, divide_up(rows, kTileRows));
  Range{0, rows}.for_each_block(kTileRows, [&](Range band) {
    for (Index column = 0; column < kStripWidth; column += kPair) {
      StripTile part = tile;
      part.left += band.first * tile.depth;
      part.weights += column;
      part.sums += band.first * tile.sums_step + column;
      switch (band.count) {
        case 3: multiply_tile<Half, 3, 1>(part); break;
        case 4: multiply_tile<Half, 4, 1>(part); break;
        case 5: multiply_tile<Half, 5, 1>(part); break;
        default: multiply_tile<Half, kTileRows, 1>(part);
      }
      tile.ahead += tile.pace * tile.depth;
    }
  });
}

}  // namespace
}  // namespace LOCKSTEP_SIMD

template <>
Index multiply_half_weights<LOCKSTEP_SIMD_WIDTH>(const HalfProduct& product, int threads,
                                                 void* workspace) {
  using namespace LOCKSTEP_SIMD;
  const Index depth = product.depth, strips = divide_up(product.columns, kStripWidth);
  const Index row_blocks = divide_up(product.rows, kBlockRows);
  const Index most_rows = divide_up(product.rows, row_blocks);
  const Index most_columns = std::min(kBlockSums / most_rows / kStripWidth, strips) * kStripWidth;
  const bool copies_left = product.left.is_half() || is_half(product.left_rounding);
  Team team(threads, workspace);
  const auto sums = team.reserve_each(most_rows * most_columns);
  const auto left_copies = team.reserve_each(copies_left ? most_rows * depth : 0);
  team.run([&](int thread) {
    Range rows{}, columns{};  // Of the sums that the thread has gathered.
    const auto finish = [&] {
      if (columns.count == 0) return;
      const Index count = std::min(columns.count, product.columns - columns.first);
      copy_rows<kWidth>(
          {rows.count,
           count,
           {sums[thread], most_columns},
           MatrixView{product.result, product.columns}.from(rows.first, columns.first),
           product.result_rounding,
           product.epilogue.from(rows.first * product.columns, columns.first)});
      if (product.block_epilogue == nullptr) return;
      product.block_epilogue->finish(thread, {rows.first, rows.end()},
                                     {columns.first, columns.first + count});
    };
    team.take_blocks(thread, {0, row_blocks * strips}, 1, [&](Range job) {
      const Range block = Range{0, product.rows}.part(job.first / strips, row_blocks);
      const Index column = job.first % strips * kStripWidth;
      const bool has_new_rows = block.end() != rows.end();
      if (has_new_rows || column != columns.end() || columns.count == most_columns) {
        finish();
        rows = block;
        columns = {column, 0};
      }
      const TypedPointer left = product.left + rows.first * depth;
      if (copies_left && has_new_rows) {
        copy_rows<kWidth>(
            {1, rows.count * depth, {left}, {left_copies[thread]}, product.left_rounding});
      }
      const StripTile strip{.depth = depth,
                            .left = copies_left ? left_copies[thread] : left.floats(),
                            .weights = product.weights.halves() + column * depth,
                            .sums = sums[thread] + columns.count,
                            .sums_step = most_columns};
      product.weights.type == DataType::BFloat16 ? multiply_strip<BFloat16>(rows.count, strip)
                                                 : multiply_strip<Float16>(rows.count, strip);
      columns.count += kStripWidth;
    });
    finish();
  });
  return team.reserved_bytes();
}

template <>
Index pack_half_weights<LOCKSTEP_SIMD_WIDTH>(const WeightMatrix& weights, TypedPointer copy,
                                             int threads) {
  using namespace LOCKSTEP_SIMD;
  const Index depth = weights.depth, strips = divide_up(weights.columns, kStripWidth);
  const Index depth_step = weights.is_transposed ? 1 : weights.columns;
  const Index column_step = weights.is_transposed ? depth : 1;
  const auto pack_strip = [&](Index strip) {
    const Index columns = std::clamp<Index>(weights.columns - strip * kStripWidth, 0, kStripWidth);
    const TypedPointer from = weights.start + strip * kStripWidth * column_step;
    const TypedPointer to = copy + strip * kStripWidth * depth;
    if (columns < kStripWidth) std::fill_n(to.halves(), kStripWidth * depth, 0);
    for (Index k = 0; k < depth; ++k) {
      for (Index column = 0; column < columns; ++column) {
        const Index source = k * depth_step + column * column_step;
        const Index target = k * kStripWidth + place_in_strip(column, copy.type);
        if (from.type == to.type) {
          to.halves()[target] = from.halves()[source];
        } else {
          to.set(target, from[source]);
        }
      }
    }
  };
  if (copy.is_given()) {
    parallel_shares(threads, [&](int share) {
      const Range mine = Range{0, strips}.part(share, threads);
      for (Index strip = mine.first; strip < mine.end(); ++strip) pack_strip(strip);
    });
  }
  return strips * kStripWidth * depth;
}

}  // namespace lockstep::cpu
