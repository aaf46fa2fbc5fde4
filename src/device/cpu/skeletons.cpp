// Compiled with the flags of one instruction set, whose width is LOCKSTEP_SIMD_WIDTH. Everything
// is inlined into functions that are private to this file: a shared inline function could give its
// AVX-512 instructions to a processor without them.
#include "device/cpu/skeletons.h"

#include <algorithm>

namespace lockstep::cpu {
namespace {

constexpr int kWidest = LOCKSTEP_SIMD_WIDTH;

// Columns are dealt out in strips of this many, whose totals stay in the cache.
constexpr Index kStrip = 1024;

struct Tile {
  Span rows;
  Span columns;
};

// Covers the columns with the widest packs that fit.
template <int N, class Visit>
void for_each_pack(Span columns, const Visit& visit) {
  for (; columns.first + N <= columns.end; columns.first += N) visit(Lanes<N>{columns.first});
  if constexpr (N > 1) {
    if (columns.first < columns.end) for_each_pack<(N > 4 ? N / 2 : 1)>(columns, visit);
  }
}

// One of `count` parts of a tile: some of its rows or, if those are few, some of its strips. Rows
// are dealt out in runs of `run`.
Tile part_of(Tile tile, int number, int count, Index run = 1) {
  const Index rows = tile.rows.end - tile.rows.first;
  const Index columns = tile.columns.end - tile.columns.first;
  const Index strips = divide_up(columns, kStrip);
  if (rows >= std::min(strips, Index{8} * count)) {
    const Part part(divide_up(rows, run), number, count);
    return {{tile.rows.first + std::min(part.first * run, rows),
             tile.rows.first + std::min(part.end * run, rows)},
            tile.columns};
  }
  const Part part(strips, number, count);
  return {tile.rows,
          {tile.columns.first + std::min(part.first * kStrip, columns),
           tile.columns.first + std::min(part.end * kStrip, columns)}};
}

// The elements of a map do not depend on how it is divided, so each thread takes one part.
Tile own_part(Domain domain, RegionThread thread) {
  const Tile whole{{0, domain.groups * domain.rows}, {0, domain.columns}};
  return part_of(whole, thread.number, thread.count);
}

template <class Kernel>
void map(const Kernel& kernel, Tile tile) {
  for (Index row = tile.rows.first; row < tile.rows.end; ++row) {
    for_each_pack<(kTakesPacks<Kernel> ? kWidest : 1)>(tile.columns, kernel(row));
  }
}

// A run of rows is read a column at a time, which a processor's prefetcher does not follow. So each
// pack asks for its share of the next run, in the order of memory.
template <int N>
void prefetch_next_run(const ChannelMoments& kernel, Index first_row, Lanes<N> lanes) {
  constexpr Index kLeastAhead = 4096, kLineFloats = 16;
  const Index ahead = std::max(kFloatRun * kernel.channels, kLeastAhead);
  const TypedPointer next = kernel.x + (first_row * kernel.channels + ahead);
  for (Index i = 0; i < N * kFloatRun && kernel.channels <= kStrip; i += kLineFloats)
    __builtin_prefetch((next + (lanes.column * kFloatRun + i)).address, 0, 2);
}

// Adds a tile to the totals of its columns.
template <class Kernel>
void reduce_rows(const Kernel& kernel, Tile tile, typename Kernel::Totals* totals) {
  for (Index first = tile.rows.first; first < tile.rows.end; first += kFloatRun) {
    const Index end = std::min(first + kFloatRun, tile.rows.end);
    for_each_pack<kWidest>(tile.columns, [&]<int N>(Lanes<N> lanes) {
      if constexpr (std::is_same_v<Kernel, ChannelMoments>) prefetch_next_run(kernel, first, lanes);
      Accumulator<Kernel, N> run;
      for (Index row = first; row < end; ++row) run.add(kernel(row)(lanes));
      run.flush(totals + (lanes.column - tile.columns.first), 1);
    });
  }
}

// Adds a tile to one total.
template <class Kernel>
void reduce_columns(const Kernel& kernel, Tile tile, typename Kernel::Totals* total) {
  for (Index row = tile.rows.first; row < tile.rows.end; ++row) {
    const auto terms = kernel(row);
    Index column = tile.columns.first;
    while (column + kWidest <= tile.columns.end) {
      Accumulator<Kernel, kWidest> run;
      const Index end = std::min(column + kFloatRun * kWidest, tile.columns.end);
      for (; column + kWidest <= end; column += kWidest) run.add(terms(Lanes<kWidest>{column}));
      run.flush(total, 0);
    }
    Accumulator<Kernel, 1> rest;
    for (; column < tile.columns.end; ++column) rest.add(terms(Lanes<1>{column}));
    rest.flush(total, 0);
  }
}

// A job is a group or, over rows, a strip of one. Threads take whole jobs if there are enough, and
// otherwise work on each one together, in the region's shares.
template <class Kernel>
void reduce(const Kernel& kernel, Domain domain, ThreadContext thread) {
  using Totals = typename Kernel::Totals;
  static_assert(kStrip * sizeof(Totals) <= kScratchBytesPerShare);
  constexpr bool kOverRows = Kernel::kSkeleton == Skeleton::ReduceRows;
  const auto totals_of = [&](int share) {
    return static_cast<Totals*>(thread.scratch) + share * kStrip;
  };

  const Index strips = kOverRows ? divide_up(domain.columns, kStrip) : 1;
  const Index jobs = domain.groups * strips;
  const bool together = thread.shares > 1 && jobs < Index{4} * thread.shares;
  const Part mine = together ? Part(jobs, 0, 1) : Part(jobs, thread.number, thread.count);
  for (Index job = mine.first; job < mine.end; ++job) {
    const Index group = job / strips;
    const Index first = job % strips * kStrip;
    const Index results = kOverRows ? std::min(kStrip, domain.columns - first) : 1;
    const Tile whole{{group * domain.rows, (group + 1) * domain.rows},
                     {first, kOverRows ? first + results : domain.columns}};
    const int end = together ? thread.shares : thread.number + 1;
    for (int share = thread.number; share < end; share += thread.count) {
      // Any number of shares then sums the same floats, and only the order of doubles differs.
      const Tile tile =
          together ? part_of(whole, share, thread.shares, kOverRows ? kFloatRun : 1) : whole;
      Totals* const totals = totals_of(share);
      for (Index i = 0; i < results; ++i) totals[i] = empty_totals<Kernel>();
      if constexpr (kOverRows) {
        reduce_rows(kernel, tile, totals);
      } else {
        reduce_columns(kernel, tile, totals);
      }
    }

    if (!together) {
      for (Index i = 0; i < results; ++i)
        kernel.finish(group, first + i, totals_of(thread.number)[i]);
      continue;
    }
#pragma omp barrier
    const Part part(results, thread.number, thread.count);
    for (Index i = part.first; i < part.end; ++i) {
      Totals total = empty_totals<Kernel>();
      for (int share = 0; share < thread.shares; ++share) merge<Kernel>(total, totals_of(share)[i]);
      kernel.finish(group, first + i, total);
    }
#pragma omp barrier
  }
}

// One thread takes a whole row.
struct Sweep {
  void map(const auto& function) const { for_each_pack<kWidest>({0, columns}, function); }

  template <class Combination, class Function>
  float reduce(Combination /*combination*/, const Function& function) const {
    using Terms = OneTerm<Combination, Function>;
    typename Terms::Totals total = empty_totals<Terms>();
    reduce_columns(Terms{{}, function}, {{0, 1}, {0, columns}}, &total);
    return static_cast<float>(total[0]);
  }

  void for_each(Index count, const auto& function) const {
    for (Index i = 0; i < count; ++i) function(i);
  }

  Index columns;
};

// The kernel is copied so that the compiler knows that no store changes its arguments.
template <class Kernel>
[[gnu::flatten, gnu::noinline]] void run(const Kernel& original, Domain domain,
                                         ThreadContext thread) {
  const Kernel kernel = original;
  if constexpr (Kernel::kSkeleton == Skeleton::Map) {
    map(kernel, own_part(domain, thread));
  } else if constexpr (Kernel::kSkeleton == Skeleton::Sweep) {
    for (Index row = thread.number; row < domain.rows; row += thread.count)
      kernel(row, Sweep{domain.columns});
  } else {
    reduce(kernel, domain, thread);
  }
}

}  // namespace

template <>
[[gnu::flatten]] void run_share<kWidest>(const KernelCall& call, ThreadContext thread) {
  std::visit([&](const auto& kernel) { run(kernel, call.domain, thread); }, call.kernel);
}

}  // namespace lockstep::cpu
