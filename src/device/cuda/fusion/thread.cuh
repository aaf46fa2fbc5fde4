// What a generated kernel calls: its thread's place, its loads and stores, and its reductions. Only
// NVRTC compiles this file.
#pragma once

#include "device/cuda/block_size.h"
#include "kernels/combinations.h"
#include "kernels/functions.h"
#include "kernels/half.h"

namespace lockstep::cuda {

template <int F>
__device__ __forceinline__ float apply(float a, float b = 0, float c = 0) {
  return evaluate<static_cast<Function>(F), Pack<1>>(a, b, c)[0];
}

struct Float32 {
  __device__ static float widen(std::uint32_t bits) { return __uint_as_float(bits); }
  __device__ static std::uint32_t narrow(float value) { return __float_as_uint(value); }
};

// Rounds two numbers into one word, the first into its low half.
__device__ __forceinline__ std::uint32_t narrow_pair(BFloat16, float low, float high) {
#if __CUDA_ARCH__ >= 800
  std::uint32_t word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return BFloat16::narrow(low) | std::uint32_t{BFloat16::narrow(high)} << 16;
#endif
}

__device__ __forceinline__ std::uint32_t narrow_pair(Float16, float low, float high) {
  return Float16::narrow(low) | std::uint32_t{Float16::narrow(high)} << 16;
}

// N numbers of a row, with the bits that they have in memory. They are converted only when they are
// used, so that a thread can start more loads before it waits for this one. One access moves
// `Adjacent` numbers. If that is 1, the numbers are `stride` apart.
template <class Type, int N, int Adjacent>
struct Stored {
  using Bits = decltype(Type::narrow(0));
  static constexpr int kPerWord = sizeof(Bits) == 2 && Adjacent > 1 ? 2 : 1;
  static constexpr int kAccesses = N / Adjacent;

  struct alignas(4 * Adjacent / kPerWord) Words {
    std::uint32_t at[Adjacent / kPerWord];
  };

  __device__ __forceinline__ void load(bool is_inside, const Bits* first, Index stride) {
#pragma unroll
    for (int i = 0; i < kAccesses; ++i) {
      accesses[i] = {};
      if constexpr (Adjacent > 1) {
        if (is_inside) accesses[i] = reinterpret_cast<const Words*>(first)[i];
      } else {
        if (is_inside) accesses[i].at[0] = first[i * stride];
      }
    }
  }

  __device__ __forceinline__ float operator[](int lane) const {
    const std::uint32_t word = accesses[lane / Adjacent].at[lane % Adjacent / kPerWord];
    return Type::widen(static_cast<Bits>(word >> 16 * (lane % kPerWord)));
  }

  __device__ __forceinline__ static void store(Bits* first, Index stride, const float* values) {
#pragma unroll
    for (int i = 0; i < kAccesses; ++i, values += Adjacent) {
      if constexpr (Adjacent > 1) {
        Words words;
#pragma unroll
        for (int word = 0; word < Adjacent / kPerWord; ++word) {
          if constexpr (kPerWord == 2) {
            words.at[word] = narrow_pair(Type(), values[2 * word], values[2 * word + 1]);
          } else {
            words.at[word] = Type::narrow(values[word]);
          }
        }
        reinterpret_cast<Words*>(first)[i] = words;
      } else {
        first[i * stride] = Type::narrow(*values);
      }
    }
  }

  Words accesses[kAccesses];
};

// Gives each thread the combination of the values of all threads of its row, for each of `Rows`
// rows. A block is whole warps, and its width is whole warps or a power of two.
template <class Combination, int Rows>
__device__ __forceinline__ void reduce_columns(float (&values)[Rows]) {
#pragma unroll 1
  for (unsigned distance = min(blockDim.x, kWarpThreads) / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (float& value : values)
      value = Combination::combine(value, __shfl_xor_sync(~0U, value, distance));
  }
  if (blockDim.x <= kWarpThreads) return;

  __shared__ float posted[kBlockThreads / kWarpThreads][Rows];
  const unsigned warps = blockDim.x / kWarpThreads;
  const auto of_row = posted + (threadIdx.z * blockDim.y + threadIdx.y) * warps;
#pragma unroll
  for (int row = 0; row < Rows; ++row) {
    if (threadIdx.x % kWarpThreads == 0) of_row[threadIdx.x / kWarpThreads][row] = values[row];
    values[row] = Combination::kIdentity;
  }
  __syncthreads();
#pragma unroll 1
  for (unsigned warp = 0; warp < warps; ++warp) {
#pragma unroll
    for (int row = 0; row < Rows; ++row)
      values[row] = Combination::combine(values[row], of_row[warp][row]);
  }
  __syncthreads();  // The next call posts to the same places.
}

// A thread's place in the tiles that FusionGeometry describes. It has `Packs` packs of N columns.
template <class Count, int N, int Packs>
struct Thread {
  __device__ __forceinline__ Thread(unsigned tile, Count all_columns, Count rows, Count groups,
                                    Count tile_rows, unsigned column_tiles, unsigned all_row_tiles)
      : columns(all_columns), row_tiles(all_row_tiles) {
    first_column = Count{tile % column_tiles} * tile_columns();
    row_tile = tile / column_tiles % row_tiles;
    first_row = row_tile * tile_rows;
    end_row = min(first_row + tile_rows, rows);
    group = Count{tile / column_tiles / row_tiles} * blockDim.z + threadIdx.z;
    if (group >= groups) columns = 0;
  }

  __device__ static unsigned tile_columns() { return blockDim.x * Packs * N; }
  __device__ static unsigned column_in_tile(int pack) {
    return (pack * blockDim.x + threadIdx.x) * N;
  }
  __device__ Count column(int pack) const { return first_column + column_in_tile(pack); }
  __device__ bool has(int pack) const { return column(pack) < columns; }
  __device__ bool has(Count row, int pack) const { return row < end_row && has(pack); }

  // Combines the runs of the threads of each column, in doubles. If the block has all of a group's
  // rows it writes `totals`, and otherwise its row of `parts`. The whole block must call this.
  template <class Combination>
  __device__ __forceinline__ void reduce_rows(const float (&runs)[Packs][N], float* totals,
                                              Index stride, double* parts) const {
    const unsigned width = tile_columns();
    float* const posted = shared_runs() + threadIdx.z * blockDim.y * width;
#pragma unroll
    for (int i = 0; i < Packs * N; ++i)
      posted[threadIdx.y * width + column_in_tile(i / N) + i % N] = runs[i / N][i % N];
    __syncthreads();
#pragma unroll 1
    for (unsigned i = threadIdx.y * blockDim.x + threadIdx.x;
         i < width && first_column + i < columns; i += blockDim.y * blockDim.x) {
      double total = Combination::kIdentity;
#pragma unroll 1
      for (unsigned row = 0; row < blockDim.y; ++row)
        total = Combination::combine(total, double{posted[row * width + i]});
      if (row_tiles == 1) {
        totals[(first_column + i) * stride] = static_cast<float>(total);
      } else {
        parts[(static_cast<Index>(group) * row_tiles + row_tile) * columns + first_column + i] =
            total;
      }
    }
    __syncthreads();  // The next call posts to the same places.
  }

  __device__ __forceinline__ static float* shared_runs() {
    __shared__ __align__(16) float runs[kBlockThreads * Packs * N];
    return runs;
  }

  Count columns;  // 0 for a thread past the last group.
  unsigned row_tiles;
  Count first_column;  // Of the block, like the next three.
  unsigned row_tile;
  Count first_row;
  Count end_row;
  Count group;
};

}  // namespace lockstep::cuda
