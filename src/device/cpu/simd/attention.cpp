// Attention, a head and a block of queries at a time, so that the scores never leave the cache.
#include "device/cpu/simd/methods.h"
#include "device/cpu/simd/product.h"
#include "kernels/pack.h"

namespace lockstep::cpu {
namespace LOCKSTEP_SIMD {
namespace {

constexpr Index kQueriesAtOnce = 48;

// Rows of a matrix within a larger array.
struct Rows {
  float* operator[](Index row) const { return data + row * step; }
  Rows from(Index row) const { return {(*this)[row], step}; }

  float* data;
  Index step;
};

// Replaces scores by exp(scale * score - offset), and returns the sum of those.
[[gnu::noinline, gnu::flatten]] float exponentiate(float* row, Index count, float scale,
                                                   float offset) {
  Vector sums = {};
  for (Index i = 0; i < count; i += kWidth) {
    const Vector powers = vector_exponential(load(row + i) * scale - offset);
    store(row + i, powers);
    sums += powers;
  }
  float total = 0;
  for (int lane = 0; lane < kWidth; ++lane) total += sums[lane];
  return total;
}

float largest_of(const float* row, Index count) {
  Vector maxima = load(row);
  for (Index i = kWidth; i < count; i += kWidth) {
    const Vector next = load(row + i);
    maxima = next > maxima ? next : maxima;
  }
  float largest = maxima[0];
  for (int lane = 1; lane < kWidth; ++lane)
    largest = maxima[lane] > largest ? maxima[lane] : largest;
  return largest;
}

// One thread's work on one head of one sample.
class Head {
 public:
  struct Memory {
    Memory(const AttentionProblem& problem, Team& team) {
      const Index size = problem.head_size, keys = problem.keys;
      const Index copies = problem.backward ? 2 : 1;
      const Index most = std::max({keys, size, kQueriesAtOnce});
      scores = team.reserve_each(copies * kQueriesAtOnce * spread(keys));
      turned = team.reserve_each(copies * packed_size(size, keys));
      straight = team.reserve_each(packed_size(keys, size));
      block = team.reserve_each(packed_size(kQueriesAtOnce, size));
      tables = team.reserve_each<Index>(3 * most);
      table_size = most;
    }

    Scratch<float> scores, turned, straight, block;
    Scratch<Index> tables;
    Index table_size;
  };

  Head(const AttentionProblem& problem, const AttentionArrays& arrays, const Memory& memory,
       int thread, Index number)
      : problem_(problem),
        arrays_(arrays),
        memory_(memory),
        thread_(thread),
        number_(number),
        size_(problem.head_size),
        keys_(problem.keys),
        padded_keys_(round_up(keys_, kWidth)),
        scale_(problem.scale()),
        scores_{memory.scores[thread], spread(keys_)},
        log_sums_(arrays.log_sums + number * problem.queries) {
    pack_turned(of_keys(arrays.key), memory.turned[thread]);
  }

  void forward(Range all_queries) const {
    const float* values = pack_rows(of_keys(arrays_.value), keys_, memory_.straight[thread_]);
    all_queries.for_each_block(kQueriesAtOnce, [&](Range queries) {
      const Rows output = of_outputs(arrays_.output).from(queries.first);
      float shares[kQueriesAtOnce];
      score(queries);
      for (Index i = 0; i < queries.count; ++i) {
        const float offset = scale_ * largest_of(scores_[i], padded_keys_);
        const float total = exponentiate(scores_[i], padded_keys_, scale_, offset);
        log_sums_[queries.first + i] = offset + logf(total);
        shares[i] = 1 / total;
      }
      product(output, queries.count, size_, keys_, scores_, values);
      for (Index i = 0; i < queries.count; ++i) {
        for (Index j = 0; j < size_; ++j) output[i][j] *= shares[i];
      }
    });
  }

  void backward() const {
    float* const values = memory_.turned[thread_] + packed_size(size_, keys_);
    pack_turned(of_keys(arrays_.value), values);
    const float* keys = pack_rows(of_keys(arrays_.key), keys_, memory_.straight[thread_]);
    const Rows slopes = scores_.from(kQueriesAtOnce);
    Range{0, problem_.queries}.for_each_block(kQueriesAtOnce, [&](Range queries) {
      const auto block = [&](void* array) { return of_queries(array).from(queries.first); };
      const Rows output = of_outputs(arrays_.output).from(queries.first);
      const Rows gradient = of_outputs(arrays_.output_gradient).from(queries.first);
      score(queries);
      product(slopes, queries.count, keys_, size_, gradient, values);
      for (Index i = 0; i < queries.count; ++i) {
        exponentiate(scores_[i], padded_keys_, scale_, log_sums_[queries.first + i]);
        float mean = 0;
        for (Index j = 0; j < size_; ++j) mean += output[i][j] * gradient[i][j];
        for (Index j = 0; j < keys_; ++j)
          slopes[i][j] = scale_ * scores_[i][j] * (slopes[i][j] - mean);
      }
      product(block(arrays_.query_gradient), queries.count, size_, keys_, slopes, keys);
      add_over_queries(of_keys(arrays_.value_gradient), scores_, gradient, queries);
      add_over_queries(of_keys(arrays_.key_gradient), slopes, block(arrays_.query), queries);
    });
  }

 private:
  Rows of(void* array, Index tokens, Index pitch) const {
    const Index sample = number_ / problem_.heads, head = number_ % problem_.heads;
    return {static_cast<float*>(array) + sample * tokens * pitch + head * size_, pitch};
  }
  Rows of_outputs(void* array) const { return of(array, problem_.queries, problem_.features()); }
  Rows of_queries(void* array) const { return of(array, problem_.queries, problem_.input_pitch()); }
  Rows of_keys(void* array) const { return of(array, keys_, problem_.input_pitch()); }

  void pack_turned(Rows rows, float* to) const { pack(rows.data, size_, 1, keys_, rows.step, to); }
  const float* pack_rows(Rows rows, Index count, float* to) const {
    pack(rows.data, count, rows.step, size_, 1, to);
    return to;
  }

  // The left factor's element (i, k) is at i * left.step + k * depth_step.
  void product(Rows result, Index rows, Index columns, Index depth, Rows left, const float* right,
               Index depth_step = 1, bool adds = false) const {
    Index* const tables = memory_.tables[thread_];
    Lookahead none(1, 1);
    multiply({.rows = rows,
              .columns = columns,
              .depth = depth,
              .left = left.data,
              .left_rows = multiples(left.step, rows, tables),
              .left_depths = multiples(depth_step, depth, tables + memory_.table_size),
              .right = right,
              .result = result.data,
              .result_rows = multiples(result.step, rows, tables + 2 * memory_.table_size),
              .adds = adds},
             none);
  }

  // Keys that a query may not see, and the pad after the last, score minus infinity.
  void score(Range queries) const {
    product(scores_, queries.count, keys_, size_, of_queries(arrays_.query).from(queries.first),
            memory_.turned[thread_]);
    for (Index i = 0; i < queries.count; ++i) {
      const Index visible = problem_.causal ? queries.first + i + 1 : keys_;
      for (Index j = visible; j < padded_keys_; ++j) scores_[i][j] = -INFINITY;
    }
  }

  // total += weights' * rows.
  void add_over_queries(Rows total, Rows weights, Rows rows, Range queries) const {
    product(total, keys_, size_, queries.count, {weights.data, 1},
            pack_rows(rows, queries.count, memory_.block[thread_]), weights.step,
            queries.first > 0);
  }

  const AttentionProblem& problem_;
  const AttentionArrays& arrays_;
  const Memory& memory_;
  int thread_;
  Index number_;
  Index size_;
  Index keys_;
  Index padded_keys_;
  float scale_;
  Rows scores_;
  float* log_sums_;
};

}  // namespace
}  // namespace LOCKSTEP_SIMD

template <>
Index attend<LOCKSTEP_SIMD_WIDTH>(const AttentionProblem& problem, const AttentionArrays& arrays,
                                  int threads, void* workspace) {
  using namespace LOCKSTEP_SIMD;
  Team team(threads, workspace);
  const Head::Memory memory(problem, team);
  // Going forward, threads that outnumber the heads share them.
  const Index heads = problem.batch * problem.heads;
  const Index parts = problem.backward ? 1 : divide_up(threads, heads);
  team.run([&](int thread) {
    team.take_blocks(thread, {0, heads * parts}, 1, [&](Range job) {
      const Head head(problem, arrays, memory, thread, job.first / parts);
      problem.backward ? head.backward()
                       : head.forward(Range{0, problem.queries}.part(job.first % parts, parts));
    });
  });
  return team.reserved_bytes();
}

}  // namespace lockstep::cpu
