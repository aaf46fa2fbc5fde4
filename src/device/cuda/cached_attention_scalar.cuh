// Cached attention for any head size and types, without tensor cores. A task has one token, and a
// team has a thread for each slice of a head.
#pragma once

#include "device/cuda/cached_attention_task.cuh"

namespace lockstep::cuda::attention {

inline constexpr int kScalarQueries = 4;
inline constexpr int kLargestHead = kWarpThreads * kWidePack;

using Slice = Pack<kWidePack>;

// Columns past the head's end repeat some that are in it. A typed form takes whole slices.
template <class Form>
__device__ __forceinline__ Slice load_slice(TypedPointer heads, Index start, int column, int size) {
  if constexpr (kIsTyped<Form>) {
    const Lanes<kWidePack> lanes{start + (column < size ? column : 0), true};
    return lanes.load(TypedPointer(heads.address, kTypeOf<Form>));
  } else {
    Slice slice;
#pragma unroll
    for (int i = 0; i < kWidePack; ++i) slice[i] = heads[start + min(column + i, size - 1)];
    return slice;
  }
}

// What one thread has of a query's attention to the keys of its team.
struct OnlineSoftmax {
  // Only the first `count` keys are visible. All threads of a warp must call this.
  template <int N>
  __device__ __forceinline__ void add(const Slice (&keys)[N], const Slice (&values)[N], int count,
                                      int team_size) {
    float scores[N] = {};
    for (int n = 0; n < N; ++n) {
      for (int i = 0; i < kWidePack; ++i) scores[n] += query[i] * keys[n][i];
    }
#pragma unroll 1
    for (int distance = team_size / 2; distance > 0; distance /= 2) {
      for (float& score : scores) score += __shfl_xor_sync(~0U, score, distance);
    }
    float largest = normalizer.largest;
    for (int n = 0; n < N; ++n) {
      if (n >= count) scores[n] = -INFINITY;
      largest = fmaxf(largest, scores[n]);
    }
    const float decay = power_of_2(normalizer.largest - largest);
    normalizer = {largest, decay * normalizer.total};
    sum = decay * sum;
    for (int n = 0; n < N; ++n) {
      const float weight = power_of_2(scores[n] - largest);
      normalizer.total += weight;
      sum = sum + weight * values[n];
    }
  }

  Slice query;  // Scaled, and 0 past the head's end.
  Normalizer normalizer = kNoKeys;
  Slice sum = 0;
};

template <class Form>
__global__ void __launch_bounds__(kThreads, 3) attend_in_floats(const __grid_constant__ Step step) {
  constexpr int kKeys = kIsTyped<Form> ? kLoadsInFlight : 1;  // That a team takes at a time.
  __shared__ Normalizer normalizers[kScalarQueries][kThreads];
  __shared__ Slice slices[kScalarQueries][kThreads];  // Of the queries, and later of the sums.
  const Task task(step);
  if (!task.exists) return;
  const int size = step.head_size;
  int team_size = 1;
  while (team_size * kWidePack < size) team_size *= 2;
  const int teams = kThreads / team_size;
  const int team = threadIdx.x / team_size, column = threadIdx.x % team_size * kWidePack;

  const TypedPointer queries = step.query + task.head_of(0) * size;
  for (int i = threadIdx.x; i < task.queries * size; i += kThreads)
    slices[i / size][i % size / kWidePack][i % size % kWidePack] = step.scale * queries[i];
  __syncthreads();
  OnlineSoftmax softmaxes[kScalarQueries];
#pragma unroll
  for (int q = 0; q < kScalarQueries; ++q) {
    for (int i = 0; i < kWidePack; ++i) {
      const bool exists = q < task.queries && column + i < size;
      softmaxes[q].query[i] = exists ? slices[q][column / kWidePack][i] : 0;
    }
  }
  __syncthreads();

  const auto [first, end] = task.rows;
  for (int start = first; start < end; start += teams * kKeys) {
    const int own = start + team * kKeys;
    Slice keys[kKeys], values[kKeys];
#pragma unroll
    for (int n = 0; n < kKeys; ++n) {
      const Index offset = Index{min(own + n, end - 1)} * size;  // Later rows hold any bits.
      keys[n] = load_slice<Form>(step.keys_of(task.group), offset, column, size);
      values[n] = load_slice<Form>(step.values_of(task.group), offset, column, size);
    }
#pragma unroll
    for (int q = 0; q < kScalarQueries; ++q) {
      if (q < task.queries) softmaxes[q].add(keys, values, end - own, team_size);
    }
  }

#pragma unroll
  for (int q = 0; q < kScalarQueries; ++q) {
    normalizers[q][threadIdx.x] = softmaxes[q].normalizer;
    slices[q][threadIdx.x] = softmaxes[q].sum;
  }
  __syncthreads();
  const int busy_teams = min(teams, (end - first + kKeys - 1) / kKeys);
  task.finish(busy_teams, size, [&](int other, int query, int element) -> PartialOutput {
    const int thread = other * team_size + element / kWidePack;
    return {normalizers[query][thread], slices[query][thread][element % kWidePack]};
  });
}

}  // namespace lockstep::cuda::attention
