// Attention, a head and a block of queries at a time, so that the scores never leave the cache.
#include "device/cpu/simd/methods.h"
#include "device/cpu/simd/product.h"
#include "device/cpu/simd/softmax.h"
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

// A right factor as `pack` leaves it.
struct Packed {
  const float* data;
  Index depth;
  Index columns;
};

float dot(const float* a, const float* b, Index count) {
  Vector sums = {};
  Index i = 0;
  for (; i + kWidth <= count; i += kWidth) sums += load(a + i) * load(b + i);
  float total = sum_of(sums);
  for (; i < count; ++i) total += a[i] * b[i];
  return total;
}

Index block_count(const AttentionProblem& problem) {
  return divide_up(problem.queries, kQueriesAtOnce);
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
        scale_(problem.scale()),
        scores_{memory.scores[thread], spread(keys_)},
        log_sums_(arrays.log_sums + number * problem.queries) {}

  // Must come before the blocks of a forward pass.
  void pack_keys_and_values() const {
    pack_turned(of_keys(arrays_.key), turned_keys());
    pack_rows(of_keys(arrays_.value), keys_, memory_.straight[thread_]);
  }

  void forward(Index block) const {
    const Range queries = queries_of(block);
    const Range keys = visible_keys(queries);
    const Index padded_keys = round_up(keys.count, kWidth);
    const Rows output = of_outputs(arrays_.output).from(queries.first);
    float shares[kQueriesAtOnce];
    score(queries, keys);
    for (Index i = 0; i < queries.count; ++i) {
      float* const scores = scores_[i] + keys.first;
      // The weights of a query that sees no key are all exp(-infinity), in both passes.
      const bool is_blind = keys_of(queries.first + i).count == 0;
      const float offset = is_blind ? 0 : scale_ * largest_of(scores, padded_keys);
      const float total = exponentiate(scores, padded_keys, scale_, offset);
      log_sums_[queries.first + i] = is_blind ? 0 : offset + logf(total);
      shares[i] = is_blind ? 0 : 1 / total;
    }
    add_over_keys(output, scores_, queries, keys);
    for (Index i = 0; i < queries.count; ++i) {
      for (Index j = 0; j < size_; ++j) output[i][j] *= shares[i];
    }
  }

  void backward() const {
    float* const turned_values = turned_keys() + packed_size(size_, keys_);
    pack_turned(of_keys(arrays_.key), turned_keys());
    pack_turned(of_keys(arrays_.value), turned_values);
    pack_rows(of_keys(arrays_.key), keys_, memory_.straight[thread_]);
    const Rows slopes = scores_.from(kQueriesAtOnce);
    for (void* const gradient : {arrays_.key_gradient, arrays_.value_gradient}) {
      for (Index key = 0; key < keys_; ++key) std::fill_n(of_keys(gradient)[key], size_, 0.0F);
    }
    for (Index block = block_count(problem_); block-- > 0;) {
      const Range queries = queries_of(block);
      const Range keys = visible_keys(queries);
      const auto rows = [&](void* array) { return of_queries(array).from(queries.first); };
      const Rows output = of_outputs(arrays_.output).from(queries.first);
      const Rows gradient = of_outputs(arrays_.output_gradient).from(queries.first);
      score(queries, keys);
      dot_with_keys(slopes, gradient, turned_values, queries, keys);
      for (Index i = 0; i < queries.count; ++i) {
        exponentiate(scores_[i] + keys.first, round_up(keys.count, kWidth), scale_,
                     log_sums_[queries.first + i]);
        const float mean = dot(output[i], gradient[i], size_);
        for (Index j = keys.first; j < keys.end(); ++j)
          slopes[i][j] = scale_ * scores_[i][j] * (slopes[i][j] - mean);
      }
      add_over_keys(rows(arrays_.query_gradient), slopes, queries, keys);
      add_over_queries(of_keys(arrays_.value_gradient), scores_, gradient, queries, keys);
      add_over_queries(of_keys(arrays_.key_gradient), slopes, rows(arrays_.query), queries, keys);
    }
  }

 private:
  Range queries_of(Index block) const {
    const Index first = block * kQueriesAtOnce;
    return {first, std::min(kQueriesAtOnce, problem_.queries - first)};
  }
  Range keys_of(Index query) const {
    const Index end = problem_.causal ? query + 1 : keys_;
    if (!problem_.has_key_ranges) return {0, end};
    const float* const range =
        arrays_.key_ranges + 2 * (number_ / problem_.heads * problem_.queries + query);
    const auto bounded = [&](float key) { return std::clamp(key, 0.0F, static_cast<float>(end)); };
    if (!(range[0] <= range[1])) return {0, 0};
    const auto first = static_cast<Index>(bounded(ceilf(range[0])));
    return {first, static_cast<Index>(bounded(floorf(range[1]) + 1)) - first};
  }
  // A block's products leave out the keys that are hidden from all its queries: those that a causal
  // mask hides, and whole vectors of those before their ranges.
  Range visible_keys(Range queries) const {
    const Index end = problem_.causal ? queries.end() : keys_;
    Index first = end - 1;
    for (Index query = queries.first; query < queries.end() && first > 0; ++query)
      first = std::min(first, keys_of(query).first);
    first = first / kWidth * kWidth;
    return {first, end - first};
  }

  Rows of(void* array, Index tokens, Index pitch) const {
    const Index sample = number_ / problem_.heads, head = number_ % problem_.heads;
    return {static_cast<float*>(array) + sample * tokens * pitch + head * size_, pitch};
  }
  Rows of_outputs(void* array) const { return of(array, problem_.queries, problem_.features()); }
  Rows of_queries(void* array) const { return of(array, problem_.queries, problem_.input_pitch()); }
  Rows of_keys(void* array) const { return of(array, keys_, problem_.input_pitch()); }

  float* turned_keys() const { return memory_.turned[thread_]; }
  void pack_turned(Rows rows, float* to) const { pack(rows.data, size_, 1, keys_, rows.step, to); }
  Packed pack_rows(Rows rows, Index count, float* to) const {
    pack(rows.data, count, rows.step, size_, 1, to);
    return {to, count, size_};
  }

  // Uses these rows of the right factor, and the panels that have any of these columns. The left
  // factor's element (i, k) is at i * left.step + k * depth_step.
  void product(Rows result, Index rows, Range columns, Range depths, Rows left, Packed right,
               Index depth_step = 1, bool adds = false) const {
    Index* const tables = memory_.tables[thread_];
    Product part{.rows = rows,
                 .depth = depths.count,
                 .left = left.data + depths.first * depth_step,
                 .left_rows = multiples(left.step, rows, tables),
                 .left_depths = multiples(depth_step, depths.count, tables + memory_.table_size),
                 .result_rows = multiples(result.step, rows, tables + 2 * memory_.table_size),
                 .adds = adds};
    Lookahead none(1, 1);
    for_each_panel(right.columns, [&](const Panel& panel) {
      if (panel.first >= columns.end() || panel.end() <= columns.first) return;
      part.columns = panel.count;
      part.right = right.data + panel.first * right.depth + depths.first * panel.step();
      part.result = result.data + panel.first;
      multiply(part, none);
    });
  }

  // result = rows * turned, which has a column for each key.
  void dot_with_keys(Rows result, Rows rows, const float* turned, Range queries, Range keys) const {
    product(result, queries.count, keys, {0, size_}, rows, {turned, size_, keys_});
  }

  // Keys that a query may not see, and the pad after the last, score minus infinity.
  void score(Range queries, Range keys) const {
    dot_with_keys(scores_, of_queries(arrays_.query).from(queries.first), turned_keys(), queries,
                  keys);
    const Index padded_end = round_up(keys.end(), kWidth);
    for (Index i = 0; i < queries.count; ++i) {
      const Range seen = keys_of(queries.first + i);
      for (Index j = keys.first; j < seen.first; ++j) scores_[i][j] = -INFINITY;
      for (Index j = seen.end(); j < padded_end; ++j) scores_[i][j] = -INFINITY;
    }
  }

  // total = weights * the rows that are packed straight: the values, or going backward the keys.
  void add_over_keys(Rows total, Rows weights, Range queries, Range keys) const {
    product(total, queries.count, {0, size_}, keys, weights,
            {memory_.straight[thread_], keys_, size_});
  }

  // total += weights' * rows.
  void add_over_queries(Rows total, Rows weights, Rows rows, Range queries, Range keys) const {
    product(total.from(keys.first), keys.count, {0, size_}, {0, queries.count},
            {weights.data + keys.first, 1}, pack_rows(rows, queries.count, memory_.block[thread_]),
            weights.step, true);
  }

  const AttentionProblem& problem_;
  const AttentionArrays& arrays_;
  const Memory& memory_;
  int thread_;
  Index number_;
  Index size_;
  Index keys_;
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
  // Going forward, threads can share a head, so that a few heads keep them all busy.
  const Index parts = problem.backward ? 1 : block_count(problem);
  team.run([&](int thread) {
    Index packed_head = -1;
    team.take_blocks(thread, {0, problem.batch * problem.heads * parts}, 1, [&](Range job) {
      const Index number = job.first / parts;
      const Head head(problem, arrays, memory, thread, number);
      if (problem.backward) return head.backward();
      if (number != packed_head) head.pack_keys_and_values();
      packed_head = number;
      head.forward(job.first % parts);
    });
  });
  return team.reserved_bytes();
}

}  // namespace lockstep::cpu
