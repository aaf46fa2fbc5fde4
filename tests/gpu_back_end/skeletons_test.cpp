// The skeletons, on domains of every awkward size.
#include "gpu_back_end/probes.h"
#include "gpu_back_end/simulated_gpu.h"

namespace lockstep::cuda {
namespace {

// clang-format off
const std::vector<Domain> kDomains{  // Rows, columns and groups.
    // Empty.
    {0, 0, 1}, {0, 5, 3}, {5, 0, 3}, {5, 5, 0},
    // Around a pack.
    {1, 1, 1}, {1, 3, 1}, {1, 4, 1}, {1, 5, 1}, {7, 9, 3},
    // A block, and just over one, for a map and then for a reduction.
    {1, 1024, 1}, {1, 1025, 1}, {1, 1028, 1}, {256, 4, 1}, {257, 3, 1},
    {1, 8192, 1}, {1, 8193, 1}, {2048, 4, 1}, {2049, 3, 1}, {65, 129, 1},
    // Long, tall, wide and many.
    {1, 40003, 2}, {20011, 2, 1}, {1001, 24, 2}, {130, 515, 1}, {3, 2050, 2},
    {1, 10, 65}, {1, 2, 1000}, {17, 6, 131}, {1, 1000, 19},
    // Teams of two, which alone need the barrier between one group and the next.
    {16, 4, 300}};
// clang-format on

// The small budget makes threads loop, as they do on large domains.
const std::vector<GridBudget> kBudgets{{}, {3, 3}};

// Small negative whole numbers: any order of sums is exact, and a stray zero spoils a maximum.
std::vector<float> whole_numbers(Index count, std::uint32_t state) {
  std::vector<float> numbers(count);
  for (float& number : numbers) {
    state = state * 1664525 + 1013904223;
    number = -1 - static_cast<float>(state >> 23);
  }
  return numbers;
}

struct Skeletons : SimulatedGpu {
  // An offset of one float puts the arrays off their alignment.
  void for_each_case(const std::function<bool(Domain, GridBudget, Index offset)>& is_correct) {
    for (const Domain domain : kDomains) {
      for (const GridBudget budget : kBudgets) {
        for (const Index offset : {0, 1}) {
          BOOST_TEST(is_correct(domain, budget, offset),
                     domain.groups << " groups of " << domain.rows << "x" << domain.columns
                                   << ", budget " << budget.map << ", offset " << offset);
          buffers.clear();
        }
      }
    }
  }

  void expect_right_maps(bool takes_packs) {
    for_each_case([&](Domain domain, GridBudget budget, Index offset) {
      const Index count = domain.groups * domain.rows * domain.columns;
      const std::vector<float> x = whole_numbers(count, 1);
      std::vector<float> expected = whole_numbers(offset + count, 2);
      float* const y = upload(expected);
      for (Index i = 0; i < count; ++i) expected[offset + i] += x[i];
      run(*add_into(upload(x), y + offset, domain, budget, takes_packs));
      return download(y, offset + count) == expected;
    });
  }

  void expect_right_reductions(Skeleton over, bool sums) {
    for_each_case([&](Domain domain, GridBudget budget, Index offset) {
      const auto [rows, columns, groups] = domain;
      const std::vector<float> x = whole_numbers(offset + groups * rows * columns, 3);
      const Index totals = over == Skeleton::ReduceRows ? columns : 1;
      const double nothing = sums ? 0 : -INFINITY;
      std::vector<TwoTotals> expected(groups * totals, {nothing, nothing});
      for (Index i = 0; i < groups * rows * columns; ++i) {
        auto& [once, twice] = expected[i / (rows * columns) * totals + i % totals];
        once = sums ? once + x[offset + i] : std::max<double>(once, x[offset + i]);
        twice = 2 * once;
      }
      TwoTotals* const results = upload(std::vector<TwoTotals>(expected.size()));
      run(*two_terms(over, sums, upload(x) + offset, results, domain, budget));
      return download(results, groups * totals) == expected;
    });
  }

  // Of 2^24 and then ones, all of which a float would drop.
  double ones_lost(Skeleton over, Domain domain) {
    std::vector<float> x(domain.rows * domain.columns, 1);
    x[0] = 0x1p24F;
    TwoTotals* const result = upload(std::vector<TwoTotals>(1));
    run(*two_terms(over, true, upload(x), result, domain, {1, 1}));
    return 0x1p24 + static_cast<double>(x.size() - 1) - download(result, 1)[0][0];
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(skeletons, Skeletons)

BOOST_AUTO_TEST_CASE(a_map_visits_each_element_once) {
  for (const bool takes_packs : {true, false}) expect_right_maps(takes_packs);
}

BOOST_AUTO_TEST_CASE(reducing_rows_finishes_each_column_once) {
  for (const bool sums : {true, false}) expect_right_reductions(Skeleton::ReduceRows, sums);
}

BOOST_AUTO_TEST_CASE(reducing_columns_finishes_each_group_once) {
  for (const bool sums : {true, false}) expect_right_reductions(Skeleton::ReduceColumns, sums);
}

BOOST_AUTO_TEST_CASE(long_sums_go_on_in_doubles) {
  BOOST_TEST(std::abs(ones_lost(Skeleton::ReduceRows, {100000, 1})) < kFloatRun);
  BOOST_TEST(std::abs(ones_lost(Skeleton::ReduceColumns, {1, 400000})) < kFloatRun);
  BOOST_TEST(std::abs(ones_lost(Skeleton::ReduceColumns, {100000, 4})) < kFloatRun);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::cuda
