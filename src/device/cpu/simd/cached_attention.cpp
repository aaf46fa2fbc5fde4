// Attention over a key-value cache.
//
// The cache holds the keys of all groups, and then their values. The values are rows. The keys are
// transposed in blocks of kCacheBlock rows, so that a vector holds one feature of adjacent keys.
//
// A text is cut into segments at fixed positions. A query attends to each segment on its own, and
// the results are merged in order. So no sum depends on the batch, the chunks or the threads.
#include "device/cpu/row_copy.h"
#include "device/cpu/simd/methods.h"
#include "device/cpu/simd/softmax.h"
#include "device/cpu/simd/team.h"
#include "kernels/lanes.h"

namespace lockstep::cpu {
namespace LOCKSTEP_SIMD {
namespace {

constexpr Index kSegment = 128;
constexpr Index kQueriesOfJob = 48;
constexpr int kSmallTileRows = 3;
constexpr int kSmallTileVectors = 4;

// result = left * right, where the columns of `right` lie in blocks of kCacheBlock.
struct SmallProduct {
  Index rows;
  Index columns;
  Index depth;
  const float* left;
  Index left_step;
  const float* right;
  Index right_step;
  Index block_step;
  float* result;
  Index result_step;
  const char* ahead;  // The first rows prefetch from here on, as much as they read.
};

// `column` is a multiple of the tile's width.
template <int Rows, int Vectors, int Width>
[[gnu::noinline, gnu::flatten]] void multiply_tile(const SmallProduct& product, Index row,
                                                   Index column) {
  constexpr Index kBytes = Index{sizeof(float)} * Vectors * Width;
  constexpr Lanes<Width> kLanes{0};
  const auto offset = [&](Index j) {
    return j / kCacheBlock * product.block_step + j % kCacheBlock;
  };
  const float* const left = product.left + row * product.left_step;
  const float* right = product.right + offset(column);
  const char* const ahead = product.ahead + column * product.depth * sizeof(float);
  Pack<Width> sums[Rows][Vectors] = {};
  for (Index k = 0; k < product.depth; ++k, right += product.right_step) {
    if (row == 0) {
      for (Index i = 0; i < kBytes; i += 64) __builtin_prefetch(ahead + k * kBytes + i, 0, 2);
    }
    LOCKSTEP_UNROLLED for (int j = 0; j < Vectors; ++j) {
      const auto factor = in_register(kLanes.load(right + offset(j * Width)).lanes);
      LOCKSTEP_UNROLLED for (int i = 0; i < Rows; ++i) {
        sums[i][j].lanes += left[i * product.left_step + k] * factor;
      }
    }
  }
  LOCKSTEP_UNROLLED for (int i = 0; i < Rows; ++i) {
    float* const result = product.result + (row + i) * product.result_step + column;
    LOCKSTEP_UNROLLED for (int j = 0; j < Vectors; ++j) sums[i][j].store(result + j * Width);
  }
}

void multiply(const SmallProduct& product) {
  Index column = 0;
  const auto take_columns = [&]<int Vectors, int Width>() {
    for (; column + Vectors * Width <= product.columns; column += Vectors * Width) {
      Index row = 0;
      for (; row + kSmallTileRows <= product.rows; row += kSmallTileRows)
        multiply_tile<kSmallTileRows, Vectors, Width>(product, row, column);
      if (product.rows - row == 2) multiply_tile<2, Vectors, Width>(product, row, column);
      if (product.rows - row == 1) multiply_tile<1, Vectors, Width>(product, row, column);
    }
  };
  take_columns.operator()<kSmallTileVectors, kWidth>();
  take_columns.operator()<2, kWidth>();
  take_columns.operator()<1, kWidth>();
  take_columns.operator()<1, 1>();
}

// For some queries, their attention to some keys before it is normalized. A row has the sum of the
// weighted values, the largest score, and the sum of the weights, which are exp(score - largest).
struct PartialSums {
  static Index step_for(Index head_size) { return round_up(head_size + 2, kLine); }

  float* values(Index row) const { return data + row * step_for(size); }
  float& largest(Index row) const { return values(row)[size]; }
  float& total(Index row) const { return values(row)[size + 1]; }

  void reset(Index rows) const {
    clear(data, rows * step_for(size));
    for (Index row = 0; row < rows; ++row) largest(row) = -INFINITY;
  }

  // One copy of this code rounds for all callers alike.
  [[gnu::noinline]] void merge(const PartialSums& next, Index rows) const {
    for (Index row = 0; row < rows; ++row) {
      if (next.total(row) == 0) continue;
      const float rise = next.largest(row) - largest(row);
      const float smaller = expf(-fabsf(rise));
      const float own_share = rise > 0 ? smaller : 1, next_share = rise > 0 ? 1 : smaller;
      if (rise > 0) largest(row) = next.largest(row);
      total(row) = own_share * total(row) + next_share * next.total(row);
      float* const sums = values(row);
      const float* const terms = next.values(row);
      for (Index i = 0; i < size; ++i) sums[i] = own_share * sums[i] + next_share * terms[i];
    }
  }

  float* data;
  Index size;
};

// The queries of one group in adjacent tokens of a text, and some of the segments that they see.
struct Job {
  Range tokens;
  Index group;
  Range segments;
  bool stores;  // Whether it writes its token's key and value, which no other job reads.
};

class CacheStep {
 public:
  CacheStep(const CachedAttention& problem, Team& team)
      : problem_(problem),
        team_(team),
        size_(problem.head_size),
        group_size_(problem.heads / problem.groups),
        most_tokens_(std::clamp<Index>(kQueriesOfJob / group_size_, 1, problem.tokens)) {
    const Index most_rows = most_tokens_ * group_size_, step = PartialSums::step_for(size_);
    const Index most_split_tokens = std::min(problem.tokens, enough_jobs() / problem.groups);
    const Index most_split_jobs =
        most_split_tokens == 0 ? 0
                               : problem.groups * (problem.capacity / kSegment + most_split_tokens);
    queries_ = team.reserve_each(most_rows * size_);
    scores_ = team.reserve_each(most_rows * kScoreStep);
    segment_sums_ = team.reserve_each(most_rows * step);
    sums_ = team.reserve_each(most_rows * step);
    widened_ = team.reserve_each(problem.cache.is_half() ? kSegment * size_ : 0);
    jobs_ = team.reserve<Job>(1, std::max(problem.groups * problem.tokens, most_split_jobs));
    job_sums_ = team.reserve(most_split_jobs, group_size_ * step);
  }

  void run() const {
    Index texts = 0;
    bool has_chunks = false;
    for_each_text([&](Range tokens) {
      ++texts;
      has_chunks |= tokens.count > 1;
    });
    clear_padding();
    if (has_chunks) store_chunks();
    // A few tokens keep all threads busy only if each segment is a job.
    const bool splits = !has_chunks && texts * problem_.groups <= enough_jobs();
    const Index count = list_jobs(splits);
    const Job* const jobs = jobs_[0];
    team_.run([&](int thread) {
      team_.take_blocks(thread, {0, count}, 1, [&](Range taken) {
        const Job& job = jobs[taken.first];
        const PartialSums sums{splits ? job_sums_[taken.first] : sums_[thread], size_};
        attend(thread, job, jobs[std::min(taken.end(), count - 1)], sums);
        if (!splits) write_output(job, sums);
      });
    });
    for (Index first = 0, last = 0; splits && first < count; first = ++last) {
      const PartialSums sums{job_sums_[first], size_};
      while (!jobs[last].stores) sums.merge({job_sums_[++last], size_}, group_size_);
      write_output(jobs[first], sums);
    }
  }

 private:
  static constexpr Index kScoreStep = kSegment + kLine;

  Index enough_jobs() const { return 8 * Index{team_.threads() - 1}; }

  Index position_of(Index token) const { return static_cast<Index>(problem_.positions[token]); }
  Index row_of(Index token) const { return static_cast<Index>(problem_.rows[token]); }
  Index first_row_of_text(Index token) const { return row_of(token) - position_of(token); }

  // The positions that any of these tokens sees.
  Range visible(Range tokens) const {
    const Index first = problem_.window == 0
                            ? 0
                            : std::max<Index>(position_of(tokens.first) + 1 - problem_.window, 0);
    return {first, position_of(tokens.end() - 1) + 1 - first};
  }

  TypedPointer keys_at(Index group, Index row) const {
    return problem_.cache + (group * problem_.capacity + row) * size_;
  }
  TypedPointer values_at(Index group, Index row) const {
    return keys_at(problem_.groups + group, row);
  }

  template <class Visit>
  void for_each_text(const Visit& visit) const {
    for (Index first = 0, end = 1; first < problem_.tokens; first = end++) {
      if (row_of(first) < 0) continue;
      while (end < problem_.tokens && row_of(end) == row_of(end - 1) + 1 && position_of(end) > 0)
        ++end;
      visit(Range{first, end - first});
    }
  }

  void clear_padding() const {
    const Index features = problem_.heads * size_;
    for (Index token = 0; token < problem_.tokens; ++token) {
      if (row_of(token) >= 0) continue;
      __builtin_memset((problem_.output + token * features).address, 0,
                       features * size_of(problem_.output.type));
    }
  }

  void store_token(Index token, Index group) const {
    const Index row = row_of(token), lane = row % kCacheBlock;
    const Index source = (token * problem_.groups + group) * size_;
    const TypedPointer key = problem_.key + source, column = keys_at(group, row - lane) + lane;
    for (Index i = 0; i < size_; ++i) column.set(i * kCacheBlock, key[i]);
    copy_rows<kWidth>({1, size_, {problem_.value + source}, {values_at(group, row)}});
  }

  // The tokens of a chunk see each other, so all are stored before any attends.
  void store_chunks() const {
    team_.run([&](int thread) {
      for_each_text([&](Range tokens) {
        if (tokens.count == 1) return;
        const Range mine = Range{0, problem_.groups * tokens.count}.part(thread, team_.threads());
        for (Index i = mine.first; i < mine.end(); ++i)
          store_token(tokens.first + i % tokens.count, i / tokens.count);
      });
    });
  }

  Index list_jobs(bool splits) const {
    Job* next = jobs_[0];
    for (Index group = 0; group < problem_.groups; ++group) {
      for_each_text([&](Range text) {
        text.for_each_block(most_tokens_, [&](Range tokens) {
          const Range seen = visible(tokens);
          const Index first = seen.first / kSegment, end = divide_up(seen.end(), kSegment);
          const Index count = splits ? 1 : end - first;
          for (Range segments{first, count}; segments.first < end; segments = segments.next())
            *next++ = {tokens, group, segments, text.count == 1 && segments.end() == end};
        });
      });
    }
    return next - jobs_[0];
  }

  void attend(int thread, const Job& job, const Job& next_job, const PartialSums& sums) const {
    const Index rows = job.tokens.count * group_size_, width = group_size_ * size_;
    copy_rows<kWidth>(
        {job.tokens.count, width, heads_of(problem_.query, job), {queries_[thread], width}});
    sums.reset(rows);
    const auto keys_of = [&](const Job& any, Index segment) {
      return keys_at(any.group, first_row_of_text(any.tokens.first) + segment * kSegment);
    };
    for (Index segment = job.segments.first; segment < job.segments.end(); ++segment) {
      const bool is_last = segment + 1 == job.segments.end();
      // By now its lines of the cache are prefetched.
      if (is_last && job.stores) store_token(job.tokens.first, job.group);
      const PartialSums part{segment_sums_[thread], size_};
      attend_to_segment(
          thread, job, segment, part,
          is_last ? keys_of(next_job, next_job.segments.first) : keys_of(job, segment + 1));
      sums.merge(part, rows);
    }
  }

  // While it reads the keys it prefetches the values, and while it reads those, `next_keys`.
  void attend_to_segment(int thread, const Job& job, Index segment, const PartialSums& sums,
                         TypedPointer next_keys) const {
    const Index rows = job.tokens.count * group_size_;
    const Range seen = overlap(visible(job.tokens), {segment * kSegment, kSegment});
    const Index first = seen.first / kCacheBlock * kCacheBlock;
    const Range blocks{first, round_up(seen.end(), kCacheBlock) - first};
    const Index text_row = first_row_of_text(job.tokens.first);
    const TypedPointer values = values_at(job.group, text_row + seen.first);
    float* const scores = scores_[thread];
    multiply({.rows = rows,
              .columns = blocks.count,
              .depth = size_,
              .left = queries_[thread],
              .left_step = size_,
              .right = as_floats(thread, keys_at(job.group, text_row + first), blocks.count),
              .right_step = kCacheBlock,
              .block_step = kCacheBlock * size_,
              .result = scores,
              .result_step = kScoreStep,
              .ahead = static_cast<const char*>(values.address)});
    const float scale = 1 / sqrtf(static_cast<float>(size_));
    for (Index token = 0, row = 0; token < job.tokens.count; ++token) {
      const Range own = overlap(visible({job.tokens.first + token, 1}), blocks);
      for (Index head = 0; head < group_size_; ++head, ++row) {
        // Hidden scores are overwritten, since those of unwritten rows may be NaN.
        float* const weights = scores + row * kScoreStep;
        std::fill(weights, weights + (own.first - first), -INFINITY);
        std::fill(weights + (own.end() - first), weights + blocks.count, -INFINITY);
        sums.largest(row) = own.count == 0 ? 0 : scale * largest_of(weights, blocks.count);
        sums.total(row) = exponentiate(weights, blocks.count, scale, sums.largest(row));
      }
    }
    multiply({.rows = rows,
              .columns = size_,
              .depth = seen.count,
              .left = scores + (seen.first - first),
              .left_step = kScoreStep,
              .right = as_floats(thread, values, seen.count),
              .right_step = size_,
              .block_step = kCacheBlock,
              .result = sums.data,
              .result_step = PartialSums::step_for(size_),
              .ahead = static_cast<const char*>(next_keys.address)});
  }

  // The part of `range` within `bounds`. If it is empty, it still starts within them.
  static Range overlap(Range range, Range bounds) {
    const Index first = std::clamp(range.first, bounds.first, bounds.end());
    return {first, std::clamp(range.end(), first, bounds.end()) - first};
  }

  const float* as_floats(int thread, TypedPointer cached, Index rows) const {
    if (!cached.is_half()) return cached.floats();
    copy_rows<kWidth>({1, rows * size_, {cached}, {widened_[thread]}});
    return widened_[thread];
  }

  // The job's part of the queries or of the output, with a row for each token.
  MatrixView heads_of(TypedPointer array, const Job& job) const {
    return MatrixView{array, problem_.heads * size_}.from(job.tokens.first,
                                                          job.group * group_size_ * size_);
  }

  void write_output(const Job& job, const PartialSums& sums) const {
    for (Index row = 0; row < job.tokens.count * group_size_; ++row) {
      const float share = 1 / sums.total(row);
      float* const values = sums.values(row);
      for (Index i = 0; i < size_; ++i) values[i] *= share;
    }
    for (Index token = 0; token < job.tokens.count; ++token) {
      copy_rows<kWidth>({group_size_,
                         size_,
                         {sums.values(token * group_size_), PartialSums::step_for(size_)},
                         {heads_of(problem_.output, job).from(token, 0).start, size_}});
    }
  }

  const CachedAttention& problem_;
  const Team& team_;
  Index size_;
  Index group_size_;
  Index most_tokens_;  // In a job.
  Scratch<float> queries_, scores_, segment_sums_, sums_, widened_, job_sums_;
  Scratch<Job> jobs_;
};

}  // namespace
}  // namespace LOCKSTEP_SIMD

template <>
Index attend_to_cache<LOCKSTEP_SIMD_WIDTH>(const CachedAttention& problem, int threads,
                                           void* workspace) {
  using namespace LOCKSTEP_SIMD;
  Team team(threads, workspace);
  const CacheStep step(problem, team);
  if (workspace != nullptr) step.run();
  return team.reserved_bytes();
}

}  // namespace lockstep::cpu
