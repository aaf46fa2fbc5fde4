// The skeletons, emulated, on domains of every awkward size.
#include <boost/test/unit_test.hpp>

#include "probes.h"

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

void for_each_case(const std::function<bool(const Emulator&, Domain, Index offset)>& is_correct) {
  for (const Domain domain : kDomains) {
    for (const GridBudget budget : kBudgets) {
      for (const Order order : kOrders) {
        for (const Index offset : {0, 1}) {
          BOOST_TEST(is_correct({order, budget}, domain, offset),
                     domain.groups << " groups of " << domain.rows << "x" << domain.columns << ", "
                                   << order << ", budget " << budget.map << ", offset " << offset);
        }
      }
    }
  }
}

template <class Base>
bool maps_correctly(const Emulator& emulator, Domain domain, Index offset) {
  const Index count = domain.groups * domain.rows * domain.columns;
  const std::vector<float> x = fresh_numbers(count);
  std::vector<float> y = fresh_numbers(offset + count);
  std::vector<float> expected = y;
  for (Index i = 0; i < count; ++i) expected[offset + i] += x[i];
  emulator.run(AddInto<Base>{.x = x.data(), .y = y.data() + offset, .columns = domain.columns},
               domain);
  return y == expected;
}

// Of 2^24 and then ones, all of which a float would drop.
template <Skeleton Over>
double ones_lost(Domain domain) {
  std::vector<float> x(domain.rows * domain.columns, 1);
  x[0] = 0x1p24F;
  std::array<double, 2> result{};
  Emulator{.budget = {1, 1}}.run(
      TwoTerms<Over, Sum>{.x = x.data(), .results = &result, .columns = domain.columns}, domain);
  return 0x1p24 + static_cast<double>(x.size() - 1) - result[0];
}

}  // namespace

BOOST_AUTO_TEST_CASE(a_map_visits_each_element_once) {
  for_each_case(maps_correctly<MapKernel>);
  for_each_case(maps_correctly<ScalarMapKernel>);
}

BOOST_AUTO_TEST_CASE(reducing_rows_finishes_each_column_once) {
  for_each_case(reduces_correctly<Skeleton::ReduceRows, Sum>);
  for_each_case(reduces_correctly<Skeleton::ReduceRows, Largest>);
}

BOOST_AUTO_TEST_CASE(reducing_columns_finishes_each_group_once) {
  for_each_case(reduces_correctly<Skeleton::ReduceColumns, Sum>);
  for_each_case(reduces_correctly<Skeleton::ReduceColumns, Largest>);
}

BOOST_AUTO_TEST_CASE(long_sums_go_on_in_doubles) {
  BOOST_TEST(std::abs(ones_lost<Skeleton::ReduceRows>({100000, 1})) < kFloatRun);
  BOOST_TEST(std::abs(ones_lost<Skeleton::ReduceColumns>({1, 400000})) < kFloatRun);
  BOOST_TEST(std::abs(ones_lost<Skeleton::ReduceColumns>({100000, 4})) < kFloatRun);
}

}  // namespace lockstep::cuda
