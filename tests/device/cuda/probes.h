// Kernels whose answers are known exactly, for testing the skeletons themselves.
#pragma once

#include <span>
#include <vector>

#include "emulator.h"

namespace lockstep::cuda {

// Small negative whole numbers: any order of sums is exact, and a stray zero spoils a maximum. No
// two calls give the same, so what an earlier launch left in shared memory cannot pass for right.
inline std::vector<float> fresh_numbers(Index count) {
  static std::uint32_t state = 1;
  std::vector<float> numbers(count);
  for (float& number : numbers) {
    state = state * 1664525 + 1013904223;
    number = -1 - static_cast<float>(state >> 23);
  }
  return numbers;
}

// y += x, so an element that is visited twice is as wrong as one that is missed.
template <class Base>
struct AddInto : Base {
  const float* x;
  float* y;
  Index columns;

  auto operator()(Index row) const {
    return [this, start = row * columns]<int N>(Lanes<N> lanes) {
      static_assert(N == 1 || kTakesPacks<Base>);
      lanes.store(y + start, lanes.load(y + start) + lanes.load(x + start));
    };
  }
};

// Combines x, and x + x as a second term. It adds to `results`, for the same reason.
template <Skeleton Over, class Combination>
struct TwoTerms : ReductionKernel<Over, 2, Combination> {
  const float* x;
  std::array<double, 2>* results;
  Index columns;

  auto operator()(Index row) const {
    return [start = x + row * columns](auto lanes) {
      const auto value = lanes.load(start);
      return std::array{value, value + value};
    };
  }

  void finish(Index group, Index column, const std::array<double, 2>& totals) const {
    auto& result =
        results[Over == Skeleton::ReduceRows ? group * columns + column : group + column];
    for (int term = 0; term < 2; ++term) result[term] += totals[term];
  }
};

// Whether a reduction of fresh numbers, `offset` floats off alignment, gives what plain loops give.
template <Skeleton Over, class Combination = Sum>
bool reduces_correctly(const Emulator& emulator, Domain domain, Index offset = 0) {
  constexpr bool kSums = std::is_same_v<Combination, Sum>;
  const auto [rows, columns, groups] = domain;
  const std::vector<float> numbers = fresh_numbers(offset + groups * rows * columns);
  const std::span x = std::span(numbers).subspan(offset);
  const Index totals = Over == Skeleton::ReduceRows ? columns : 1;

  const double nothing = kSums ? 0 : -INFINITY;
  std::vector<std::array<double, 2>> expected(groups * totals, {nothing, nothing});
  for (Index i = 0; i < std::ssize(x); ++i) {
    auto& [once, twice] = expected[i / (rows * columns) * totals + i % totals];
    once = kSums ? once + x[i] : std::max<double>(once, x[i]);
    twice = 2 * once;
  }
  std::vector<std::array<double, 2>> results(expected.size());
  emulator.run(
      TwoTerms<Over, Combination>{.x = x.data(), .results = results.data(), .columns = columns},
      domain);
  return results == expected;
}

}  // namespace lockstep::cuda
