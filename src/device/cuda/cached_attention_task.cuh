// How a step of cached attention is dealt out to blocks, and how their results are merged.
//
// This is flash-decoding. A block's task is a few queries that share their keys, and a part of
// those keys. Each team of the block's threads keeps an online softmax over some of them. The teams
// are merged in shared memory, and the parts by another launch.
#pragma once

#include <cfloat>

#include "device/cuda/typed_forms.cuh"
#include "device/problems.h"

namespace lockstep::cuda::attention {

inline constexpr int kThreads = 128;
inline constexpr int kLeastKeysOfPart = 64;

// The denominator of a softmax over some keys. Scores are in units of log(2).
struct Normalizer {
  float largest;
  float total;  // Of 2^(score - largest).
};

// Unlike -infinity, its score can be subtracted from itself.
inline constexpr Normalizer kNoKeys{-FLT_MAX, 0};

// One element of a query's output over some keys, before the division.
struct PartialOutput {
  Normalizer normalizer;
  float sum;
};

// Of tokens, or of the cache's rows.
struct Interval {
  __device__ int size() const { return end - first; }

  int first;
  int end;
};

// Adjacent tokens of one text that attend together, and the rows that any of them sees.
struct Tile {
  Interval tokens;
  Interval rows;
  int part_size;
  int parts;
};

struct Step : CachedAttention {
  // The cache is (key, value) x groups x rows x head_size.
  __device__ TypedPointer keys_of(Index group) const {
    return cache + group * capacity * head_size;
  }
  __device__ TypedPointer values_of(Index group) const { return keys_of(groups + group); }

  // Padding sees none.
  __device__ Interval rows_seen_by(int token) const {
    const int end = static_cast<int>(rows[token]) + 1;
    const int before = static_cast<int>(positions[token]) + 1;
    const int count = window > 0 && window < before ? static_cast<int>(window) : before;
    return {end > 0 ? end - count : 0, end};
  }

  __device__ Tile tile_of(int token) const {
    const auto text_of = [&](int other) { return rows[other] - positions[other]; };
    Interval own{token, token + 1};
    const int first = token - token % tile_tokens;
    const int end = min(first + tile_tokens, static_cast<int>(tokens));
#pragma unroll 4
    for (int other = first; other < end; ++other) {
      if (rows[other] >= 0 && rows[token] >= 0 && text_of(other) == text_of(token))
        own = {min(own.first, other), max(own.end, other + 1)};
    }
    const Interval seen{rows_seen_by(own.first).first, rows_seen_by(own.end - 1).end};
    const int last = max(seen.size() - 1, 0);
    const int part_size = (last / (most_parts * kLeastKeysOfPart) + 1) * kLeastKeysOfPart;
    return {own, seen, part_size, last / part_size + 1};
  }

  float scale;
  int group_size;
  int block_heads;  // The most heads of a token that a block takes.
  int blocks_per_group;
  int tile_tokens;  // The most in a tile. No tile crosses a multiple of this.
  int most_parts;
  Normalizer* part_normalizers;  // Tokens x heads x most_parts.
  float* part_sums;              // Tokens x heads x most_parts x head_size.
};

__device__ __forceinline__ float power_of_2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <class PartAt>
__device__ __forceinline__ PartialOutput merged(int count, PartAt part_at) {
  PartialOutput all{kNoKeys, 0};
  auto& [largest, total] = all.normalizer;
#pragma unroll 8
  for (int i = 0; i < count; ++i) {
    const auto [normalizer, sum] = part_at(i);
    const float next = fmaxf(largest, normalizer.largest);
    const float decay = power_of_2(largest - next), weight = power_of_2(normalizer.largest - next);
    total = decay * total + weight * normalizer.total;
    all.sum = decay * all.sum + weight * sum;
    largest = next;
  }
  return all;
}

// The grid is tokens x (groups x blocks_per_group) x most_parts. Only the blocks of a tile's first
// token have work, and only as many as it has parts.
struct Task {
  __device__ explicit Task(const Step& of_step) : step(of_step) {
    const Tile tile = step.tile_of(blockIdx.x);
    exists = blockIdx.x == tile.tokens.first && blockIdx.z < tile.parts;
    is_whole = tile.parts == 1;
    rows.first = tile.rows.first + blockIdx.z * tile.part_size;
    rows.end = min(rows.first + tile.part_size, tile.rows.end);
    group = blockIdx.y / step.blocks_per_group;
    const int skipped = blockIdx.y % step.blocks_per_group * step.block_heads;
    first_head = group * step.group_size + skipped;
    heads = min(step.block_heads, step.group_size - skipped);
    queries = tile.tokens.size() * heads;
  }

  __device__ int token_of(int query) const { return blockIdx.x + query / heads; }
  // Among the heads of all tokens.
  __device__ Index head_of(int query) const {
    return token_of(query) * step.heads + first_head + query % heads;
  }

  // Merges and stores what the teams have found. `output_of` takes a team, a query and an element.
  template <class OutputOf>
  __device__ __forceinline__ void finish(int teams, int head_size, OutputOf output_of) const {
#pragma unroll 1
    for (int query = threadIdx.x / kWarpThreads; query < queries;
         query += kThreads / kWarpThreads) {
      const Index head = head_of(query), part = head * step.most_parts + blockIdx.z;
      for (int element = threadIdx.x % kWarpThreads; element < head_size; element += kWarpThreads) {
        const auto [normalizer, sum] =
            merged(teams, [&](int team) { return output_of(team, query, element); });
        if (is_whole) {
          step.output.set(head * head_size + element, rows.size() > 0 ? sum / normalizer.total : 0);
        } else {
          step.part_sums[part * head_size + element] = sum;
          if (element == 0) step.part_normalizers[part] = normalizer;
        }
      }
    }
  }

  const Step& step;
  bool exists;
  bool is_whole;  // Whether it is its tile's only part.
  Interval rows;
  int group;
  int first_head;
  int heads;
  int queries;
};

}  // namespace lockstep::cuda::attention
