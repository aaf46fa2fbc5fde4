// Flash-decoding. A block takes one token, a few query heads that share their keys, and a part of
// those keys. Within it, each team of adjacent threads takes a key at a time, and keeps an online
// softmax of its own. The teams are merged in shared memory, and the parts by another launch.
//
// The cache is (key, value) x groups x rows x head_size.
#include "device/cuda/cached_attention.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <numbers>
#include <string>

#include "device/cuda/launch.cuh"
#include "device/cuda/typed_forms.cuh"
#include "lockstep/error.h"

namespace lockstep::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kQueries = 4;  // The most heads of a block.
constexpr int kLargestHead = kWarpThreads * kWidePack;
constexpr int kLeastKeysOfPart = 64;
constexpr Index kMostParts = 64;
constexpr Index kWantedBlocks = 1024;

using Slice = Pack<kWidePack>;  // What one thread has of a head.

// The denominator of a softmax over some keys. Scores are in units of log(2).
struct Normalizer {
  float largest;
  float total;  // Of 2^(score - largest).
};

// One element of a head's output over some keys, before the division.
struct PartialOutput {
  Normalizer normalizer;
  float sum;
};

// The rows [first, end) of the cache, cut into parts.
struct VisibleKeys {
  int first;
  int end;
  int part_size;
  int parts;
};

struct Step : CachedAttention {
  __device__ TypedPointer keys_of(Index group) const {
    return cache + group * capacity * head_size;
  }
  __device__ TypedPointer values_of(Index group) const { return keys_of(groups + group); }

  // Padding sees none.
  __device__ VisibleKeys visible_to(Index token) const {
    const int end = static_cast<int>(rows[token]) + 1;
    const int before = static_cast<int>(positions[token]) + 1;
    if (end == 0) return {0, 0, 0, 1};
    const int count = window > 0 && window < before ? static_cast<int>(window) : before;
    const int size = ((count - 1) / (most_parts * kLeastKeysOfPart) + 1) * kLeastKeysOfPart;
    return {end - count, end, size, (count - 1) / size + 1};
  }

  float scale;
  int group_size;
  int blocks_per_group;
  int team_size;  // A power of 2.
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
  PartialOutput all{{-FLT_MAX, 0}, 0};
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
  Normalizer normalizer{-FLT_MAX, 0};
  Slice sum = 0;
};

// The grid is tokens x groups.
__global__ void append_to_cache(const __grid_constant__ Step step) {
  const Index token = blockIdx.x, group = blockIdx.y;
  const Index from = (token * step.groups + group) * step.head_size + threadIdx.x;
  const float key = step.key[from], value = step.value[from];
  const auto row = static_cast<Index>(step.rows[token]);
  if (row < 0) return;
  step.keys_of(group).set(row * step.head_size + threadIdx.x, key);
  step.values_of(group).set(row * step.head_size + threadIdx.x, value);
}

// The grid is tokens x (groups x blocks_per_group) x most_parts.
template <class Form>
__global__ void __launch_bounds__(kThreads, 3) attend_to_part(const __grid_constant__ Step step) {
  constexpr int kKeys = kIsTyped<Form> ? kLoadsInFlight : 1;  // That a team takes at a time.
  __shared__ Normalizer team_normalizers[kQueries][kThreads];
  __shared__ Slice team_sums[kQueries][kThreads];

  const Index token = blockIdx.x;
  const int part = blockIdx.z, size = step.head_size, team_size = step.team_size;
  const VisibleKeys visible = step.visible_to(token);
  if (part >= visible.parts) return;
  const int first = visible.first + part * visible.part_size;
  const int end = min(first + visible.part_size, visible.end);
  const int group = blockIdx.y / step.blocks_per_group;
  const int skipped = blockIdx.y % step.blocks_per_group * kQueries;
  const int queries = min(kQueries, step.group_size - skipped);
  const Index first_head = token * step.heads + group * step.group_size + skipped;
  const int team = threadIdx.x / team_size, column = threadIdx.x % team_size * kWidePack;

  for (int i = threadIdx.x; i < queries * size; i += kThreads)
    team_sums[i / size][i % size / kWidePack][i % size % kWidePack] =
        step.query[first_head * size + i];
  __syncthreads();
  OnlineSoftmax softmaxes[kQueries];
#pragma unroll
  for (int q = 0; q < kQueries; ++q) {
    for (int i = 0; i < kWidePack; ++i) {
      const bool exists = q < queries && column + i < size;
      softmaxes[q].query[i] = exists ? step.scale * team_sums[q][column / kWidePack][i] : 0;
    }
  }
  __syncthreads();

  const TypedPointer all_keys = step.keys_of(group), all_values = step.values_of(group);
  for (int tile = first; tile < end; tile += kThreads / team_size * kKeys) {
    const int own = tile + team * kKeys;
    Slice keys[kKeys], values[kKeys];
#pragma unroll
    for (int n = 0; n < kKeys; ++n) {
      const Index start = Index{min(own + n, end - 1)} * size;  // Later rows hold any bits.
      keys[n] = load_slice<Form>(all_keys, start, column, size);
      values[n] = load_slice<Form>(all_values, start, column, size);
    }
#pragma unroll
    for (int q = 0; q < kQueries; ++q) {
      if (q < queries) softmaxes[q].add(keys, values, end - own, team_size);
    }
  }

#pragma unroll
  for (int q = 0; q < kQueries; ++q) {
    team_normalizers[q][threadIdx.x] = softmaxes[q].normalizer;
    team_sums[q][threadIdx.x] = softmaxes[q].sum;
  }
  __syncthreads();
  const int teams = min(kThreads / team_size, (end - first + kKeys - 1) / kKeys);
#pragma unroll 1
  for (int i = threadIdx.x; i < queries * size; i += kThreads) {
    const int q = i / size, element = i % size;
    const auto [normalizer, sum] = merged(teams, [&](int other) -> PartialOutput {
      const int thread = other * team_size + element / kWidePack;
      return {team_normalizers[q][thread], team_sums[q][thread][element % kWidePack]};
    });
    if (visible.parts == 1) {
      step.output.set(first_head * size + i, teams > 0 ? sum / normalizer.total : 0);
    } else {
      const Index place = (first_head + q) * step.most_parts + part;
      step.part_sums[place * size + element] = sum;
      if (element == 0) step.part_normalizers[place] = normalizer;
    }
  }
}

// The grid is tokens x heads.
__global__ void merge_attended_parts(const __grid_constant__ Step step) {
  const int parts = step.visible_to(blockIdx.x).parts;
  if (parts == 1) return;
  const Index head = blockIdx.x * step.heads + blockIdx.y;
  const auto [normalizer, sum] = merged(parts, [&](int part) -> PartialOutput {
    const Index place = head * step.most_parts + part;
    return {step.part_normalizers[place], step.part_sums[place * step.head_size + threadIdx.x]};
  });
  step.output.set(head * step.head_size + threadIdx.x, sum / normalizer.total);
}

class CachedAttentionRoutine final : public Routine {
 public:
  explicit CachedAttentionRoutine(const CachedAttention& problem) : step_{problem} {
    step_.scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(problem.head_size));
    step_.group_size = problem.heads / problem.groups;
    step_.blocks_per_group = divide_up(step_.group_size, kQueries);
    step_.team_size = std::bit_ceil<unsigned>(divide_up(problem.head_size, kWidePack));
    const Index blocks = problem.tokens * problem.groups * step_.blocks_per_group;
    const Index keys = problem.window > 0 ? problem.window : problem.capacity;
    step_.most_parts = std::min({divide_up(kWantedBlocks, std::max<Index>(blocks, 1)),
                                 divide_up(keys, kLeastKeysOfPart), kMostParts});
  }

  Index workspace_bytes() const override {
    return parts() * (sizeof(Normalizer) + step_.head_size * sizeof(float));
  }

  void enqueue(Stream& stream, void* workspace) override {
    if (step_.tokens == 0) return;
    step_.part_normalizers = static_cast<Normalizer*>(workspace);
    step_.part_sums = reinterpret_cast<float*>(step_.part_normalizers + parts());
    const Extents head = extents(step_.head_size);
    launch(append_to_cache, {extents(step_.tokens, step_.groups), head}, stream, step_);
    const Extents grid =
        extents(step_.tokens, step_.groups * step_.blocks_per_group, step_.most_parts);
    launch(attention_kernel(), {grid, extents(kThreads)}, stream, step_);
    if (parts() > 0)
      launch(merge_attended_parts, {extents(step_.tokens, step_.heads), head}, stream, step_);
  }

 private:
  // In the workspace.
  Index parts() const {
    return step_.most_parts > 1 ? step_.tokens * step_.heads * step_.most_parts : 0;
  }

  auto attention_kernel() const -> void (*)(Step) {
    if (step_.head_size % kWidePack != 0) return attend_to_part<AnyType>;
    if (!step_.cache.is_half()) return attend_to_part<float>;
    return step_.cache.type == DataType::BFloat16 ? attend_to_part<BFloat16>
                                                  : attend_to_part<Float16>;
  }

  Step step_;
};

}  // namespace

std::unique_ptr<Routine> plan_cached_attention(const CachedAttention& problem) {
  if (problem.head_size > kLargestHead) {
    throw Error("a GPU generates with a head size of up to " + std::to_string(kLargestHead) +
                ", but this one is " + std::to_string(problem.head_size) + ". Use the CPU.");
  }
  return std::make_unique<CachedAttentionRoutine>(problem);
}

}  // namespace lockstep::cuda
