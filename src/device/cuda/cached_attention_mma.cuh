// Cached attention on the tensor cores of Ampere and later, in a 16-bit precision. A task
// has up to 16 queries, and a team is a warp.
//
// A sum does not depend on the order of its terms. So a thread loads 16 adjacent bytes wherever the
// instruction wants elements that lie apart, and nothing has to pass through shared memory.
#pragma once

#include "device/cuda/cached_attention_task.cuh"

namespace lockstep::cuda::attention {

inline constexpr int kMmaQueries = 16;
inline constexpr int kMmaKeys = 16;

using Words = Elements<std::uint32_t, 4>;  // Each has two 16-bit numbers.

// c += a * b, of 16x8, 16x16 and 16x8 numbers. The thread `member` of the quad `quad` of a warp has
//   in a[2 * k + h]: the row 8 * h + quad, at the two depths from 8 * k + 2 * member,
//   in b[k]:         the column `quad`, at those depths,
//   in c[h]:         the row 8 * h + quad, at the two columns from 2 * member.
template <class Half>
__device__ __forceinline__ void mma(const std::uint32_t (&a)[4], const std::uint32_t (&b)[2],
                                    float (&c)[2][2]) {
#if __CUDA_ARCH__ >= 800
#define LOCKSTEP_MMA(TYPE)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0][0]), "+f"(c[0][1]), "+f"(c[1][0]), "+f"(c[1][1])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<Half, BFloat16>) {
    LOCKSTEP_MMA("bf16");
  } else {
    LOCKSTEP_MMA("f16");
  }
#undef LOCKSTEP_MMA
#endif
}

// Rounds two numbers into a word, and leaves in them what the rounding has lost.
template <class Half>
__device__ __forceinline__ std::uint32_t take_halves(float (&pair)[2]) {
  const std::uint16_t low = Half::narrow(pair[0]), high = Half::narrow(pair[1]);
  pair[0] -= Half::widen(low);
  pair[1] -= Half::widen(high);
  return std::uint32_t{high} << 16 | low;
}

template <class Combine>
__device__ __forceinline__ float over_quad(float x, Combine combine) {
  x = combine(x, __shfl_xor_sync(~0U, x, 1));
  return combine(x, __shfl_xor_sync(~0U, x, 2));
}

// What one thread has of a warp's attention. Indices are named as for mma().
template <class Half, int Size>
class WarpAttention {
 public:
  // Rows past the task's last query repeat that one. An FP32 query is rounded.
  __device__ __forceinline__ explicit WarpAttention(const Task& task) : task_(task) {
    Index heads[2];
    for (int h = 0; h < 2; ++h) {
      const int query = min(8 * h + quad_, task.queries - 1);
      seen_[h] = task.step.rows_seen_by(task.token_of(query));
      heads[h] = task.head_of(query);
    }
    const auto load_queries = [&](auto load_pack) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        for (int j = 0; j < kKeyLoads; ++j)
          queries_[h][j] = load_pack(task.step.query, heads[h], 4 * j + member_);
      }
    };
    task.step.query.is_half() ? load_queries(load) : load_queries(load_rounded);
  }

  // Attends to kMmaKeys rows of the cache.
  __device__ __forceinline__ void add(int first) {
    const auto row = [&](int key) { return min(first + key, task_.rows.end - 1); };
    Words keys[2][kKeyLoads], values[2][2][kValueLoads];
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      for (int j = 0; j < kKeyLoads; ++j)
        keys[k][j] = load(task_.step.keys_of(task_.group), row(8 * k + quad_), 4 * j + member_);
    }
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      for (int e = 0; e < 2; ++e) {
        for (int j = 0; j < kValueLoads; ++j) {
          values[k][e][j] =
              load(task_.step.values_of(task_.group), row(8 * k + 2 * member_ + e), 8 * j + quad_);
        }
      }
    }
    float scores[2][2][2] = {};
    for (int k = 0; k < 2; ++k) score(keys[k], scores[k]);
    exponentiate(first, scores);
    add_values(scores, values);
  }

  __device__ __forceinline__ void post(Normalizer (&normalizers)[kMmaQueries],
                                       float (&sums)[kMmaQueries][Size + 1]) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float total = over_quad(normalizers_[h].total, [](float a, float b) { return a + b; });
      if (member_ == 0) normalizers[8 * h + quad_] = {normalizers_[h].largest, total};
#pragma unroll
      for (int i = 0; i < Size / 8; ++i) {
        for (int e = 0; e < 2; ++e)
          sums[8 * h + quad_][i / 8 * 64 + 8 * (2 * member_ + e) + i % 8] = sums_[i][h][e];
      }
    }
  }

 private:
  static constexpr int kKeyLoads = Size / 32;
  static constexpr int kValueLoads = Size / 64;

  __device__ __forceinline__ static Words load(TypedPointer heads, Index head, int pack) {
    return static_cast<const Words*>(heads.address)[head * (Size / kWidePack) + pack];
  }

  __device__ __forceinline__ static Words load_rounded(TypedPointer heads, Index head, int pack) {
    const auto floats = Lanes<kWidePack>{head * Size + pack * kWidePack, true}.load(heads.floats());
    Words words;
    for (int w = 0; w < 4; ++w) {
      float pair[2] = {floats[2 * w], floats[2 * w + 1]};
      words.lanes[w] = take_halves<Half>(pair);
    }
    return words;
  }

  __device__ __forceinline__ void score(const Words (&key)[kKeyLoads],
                                        float (&scores)[2][2]) const {
#pragma unroll
    for (int j = 0; j < kKeyLoads; ++j) {
      const auto &upper = queries_[0][j].lanes, &lower = queries_[1][j].lanes;
      for (int w = 0; w < 4; w += 2) {
        mma<Half>({upper[w], lower[w], upper[w + 1], lower[w + 1]},
                  {key[j].lanes[w], key[j].lanes[w + 1]}, scores);
      }
    }
  }

  // The online softmax: turns the scores into weights, and scales what came before to match.
  __device__ __forceinline__ void exponentiate(int first, float (&scores)[2][2][2]) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float largest = normalizers_[h].largest;
      for (int i = 0; i < 4; ++i) {
        float& score = scores[i / 2][h][i % 2];
        const int row = first + i / 2 * 8 + 2 * member_ + i % 2;
        score = seen_[h].first <= row && row < seen_[h].end ? task_.step.scale * score : -INFINITY;
        largest = fmaxf(largest, score);
      }
      largest = over_quad(largest, [](float a, float b) { return fmaxf(a, b); });
      const float decay = power_of_2(normalizers_[h].largest - largest);
      normalizers_[h] = {largest, decay * normalizers_[h].total};
      for (int i = 0; i < 4; ++i) {
        float& score = scores[i / 2][h][i % 2];
        score = power_of_2(score - largest);
        normalizers_[h].total += score;
      }
#pragma unroll
      for (auto& sum : sums_) {
        for (float& element : sum[h]) element *= decay;
      }
    }
  }

  // The weights go in as two 16-bit terms, so that their rounding does not show in the output.
  __device__ __forceinline__ void add_values(float (&weights)[2][2][2],
                                             const Words (&values)[2][2][kValueLoads]) {
    std::uint32_t terms[2][4];
    for (auto& term : terms) {
      for (int i = 0; i < 4; ++i) term[i] = take_halves<Half>(weights[i / 2][i % 2]);
    }
#pragma unroll
    for (int i = 0; i < Size / 8; ++i) {
      const auto of_two_keys = [&](int k) {
        return __byte_perm(values[k][0][i / 8].lanes[i % 8 / 2],
                           values[k][1][i / 8].lanes[i % 8 / 2], i % 2 == 0 ? 0x5410 : 0x7632);
      };
      for (const auto& term : terms) mma<Half>(term, {of_two_keys(0), of_two_keys(1)}, sums_[i]);
    }
  }

  const Task& task_;
  const int quad_ = threadIdx.x % kWarpThreads / 4;
  const int member_ = threadIdx.x % 4;
  Interval seen_[2];
  Words queries_[2][kKeyLoads];
  Normalizer normalizers_[2] = {kNoKeys, kNoKeys};  // The total is of this thread's keys alone.
  float sums_[Size / 8][2][2] = {};
};

template <class Half, int Size>
__global__ void __launch_bounds__(kThreads, Size == 64 ? 4 : 2)
    attend_on_tensor_cores(const __grid_constant__ Step step) {
#if __CUDA_ARCH__ >= 800
  constexpr int kWarps = kThreads / kWarpThreads;
  __shared__ Normalizer normalizers[kWarps][kMmaQueries];
  __shared__ float sums[kWarps][kMmaQueries]
                       [Size + 1];  // An odd pitch spreads rows over the banks.
  const Task task(step);
  if (!task.exists) return;
  const int warp = threadIdx.x / kWarpThreads;
  WarpAttention<Half, Size> own(task);
#pragma unroll 1
  for (int row = task.rows.first + warp * kMmaKeys; row < task.rows.end; row += kWarps * kMmaKeys)
    own.add(row);
  own.post(normalizers[warp], sums[warp]);
  __syncthreads();
  task.finish(kWarps, Size, [&](int other, int query, int element) -> PartialOutput {
    return {normalizers[other][query], sums[other][query][element]};
  });
#endif
}

}  // namespace lockstep::cuda::attention
