// The contract between a kernel and the back ends' launch skeletons.
//
// A kernel is a struct of plain arguments. `kernel(row)` does what a row needs once, and returns a
// function of Lanes<N>, which the skeleton calls for that row's columns, in any order and from any
// thread. A function that takes Lanes<1> alone is called a column at a time.
//
// A map's function returns nothing. A reduction's returns an array of kTerms packs, which the
// skeleton combines and passes to `kernel.finish(group, column, totals)`.
//
// A sweep kernel goes over each row several times, with decisions in between. All threads of a row
// call `kernel(row, sweep)` together. Each of these calls of theirs ends at a barrier:
//
//   sweep.map(function)                  calls a function of Lanes<N> for all columns
//   sweep.reduce(combination, function)  also combines its packs, and gives each thread the total
//   sweep.for_each(count, function)      calls a function of an Index for each of [0, count)
#pragma once

#include <array>
#include <cmath>
#include <type_traits>

#include "kernels/combinations.h"
#include "kernels/lanes.h"

namespace lockstep::inline kernels {

enum class Skeleton {
  Map,
  ReduceRows,     // One total for each column of a group.
  ReduceColumns,  // One total for all of a group's rows and columns.
  Sweep,
};

// The rows of all groups are numbered in one sequence.
struct Domain {
  Index rows = 1;  // In each group.
  Index columns = 1;
  Index groups = 1;
};

struct Span {
  Index first;
  Index end;
};

struct MapKernel {
  static constexpr Skeleton kSkeleton = Skeleton::Map;
};

struct SweepKernel {
  static constexpr Skeleton kSkeleton = Skeleton::Sweep;
};

template <Skeleton Over, int Terms = 1, class Combination = Sum>
struct ReductionKernel : Combination {
  static constexpr Skeleton kSkeleton = Over;
  static constexpr int kTerms = Terms;
  using Totals = std::array<double, Terms>;
};

// The reduction that a sweep makes of a function.
template <class Combination, class Function>
struct OneTerm : ReductionKernel<Skeleton::ReduceColumns, 1, Combination> {
  LOCKSTEP_HOST_DEVICE auto operator()(Index /*row*/) const {
    return [this](auto lanes) { return std::array{function(lanes)}; };
  }

  const Function& function;
};

// A reduction's running result for N columns.
template <class Kernel, int N>
struct Accumulator {
  LOCKSTEP_HOST_DEVICE Accumulator() {
    for (int term = 0; term < Kernel::kTerms; ++term) packs[term] = Kernel::kIdentity;
  }

  LOCKSTEP_HOST_DEVICE void add(const std::array<Pack<N>, Kernel::kTerms>& terms) {
    for (int term = 0; term < Kernel::kTerms; ++term) {
      packs[term] = Kernel::combine(packs[term], terms[term]);
    }
  }

  // Adds lane i to totals[i * step].
  LOCKSTEP_HOST_DEVICE void flush(typename Kernel::Totals* totals, int step) const {
    for (int lane = 0; lane < N; ++lane) {
      for (int term = 0; term < Kernel::kTerms; ++term) {
        double& total = totals[lane * step][term];
        total = Kernel::combine(total, static_cast<double>(packs[term][lane]));
      }
    }
  }

  std::array<Pack<N>, Kernel::kTerms> packs;
};

template <class Kernel>
LOCKSTEP_HOST_DEVICE typename Kernel::Totals empty_totals() {
  typename Kernel::Totals totals;
  for (int term = 0; term < Kernel::kTerms; ++term) totals[term] = Kernel::kIdentity;
  return totals;
}

template <class Kernel>
LOCKSTEP_HOST_DEVICE void merge(typename Kernel::Totals& totals,
                                const typename Kernel::Totals& more) {
  for (int term = 0; term < Kernel::kTerms; ++term) {
    totals[term] = Kernel::combine(totals[term], more[term]);
  }
}

// The base of a map whose function takes Lanes<1> alone.
struct ScalarMapKernel : MapKernel {};

template <class Kernel>
inline constexpr bool kTakesPacks = !std::is_base_of_v<ScalarMapKernel, Kernel>;

}  // namespace lockstep::inline kernels
