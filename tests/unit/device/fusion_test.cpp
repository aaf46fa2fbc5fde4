// Random fusions on each device, against a scalar evaluation in doubles.
#include <fmt/ranges.h>

#include <boost/test/data/test_case.hpp>
#include <random>

#include "support/devices.h"
#include "support/random_fusions.h"

namespace lockstep::test {
namespace {

struct LoopNest {
  std::vector<Index> extents;
  int row_axes = 1;
};

// Runs `repeats` fusions on each nest, with seeds that count up from `seed`.
void expect_right_fusions(const std::string& device, const std::vector<LoopNest>& nests,
                          int repeats, unsigned seed) {
  const Context context = make_context(device);
  Index all = 0;
  Index loose = 0;
  for (const auto& [extents, row_axes] : nests) {
    for (int repeat = 0; repeat < repeats; ++repeat, ++seed) {
      const FusionExample example = random_fusion(seed, extents, row_axes);
      const auto expected = expected_results(example);
      const auto actual = example.run(*context.device);
      std::string fault;
      for (std::size_t array = 0; array < expected.size(); ++array) {
        for (std::size_t i = 0; i < expected[array].size(); ++i) {
          const auto [value, error] = expected[array][i];
          const double found = actual[array][i];
          all += value != example.storages[array].values[i] ? 1 : 0;
          loose += error > 1e-3 * (1 + std::abs(value)) ? 1 : 0;
          if (fault.empty() && found != value && !(std::abs(found - value) <= error))
            fault =
                fmt::format("array {} has {} at {}, for {} +- {}", array, found, i, value, error);
        }
      }
      BOOST_TEST(fault.empty(), fmt::format("seed {}, extents {} with {} of rows: {}", seed,
                                            extents, row_axes, fault));
    }
  }
  // A bound is loose where a comparison or a rounding could go either way.
  BOOST_TEST(loose < all / 20);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(fusion)

BOOST_DATA_TEST_CASE(small_nests_of_any_shape_give_the_exact_results, available_devices(), device) {
  constexpr std::array kWidths{1, 2, 3, 7, 8, 12, 16, 33, 40, 64, 70};
  std::mt19937 random(1);
  std::vector<LoopNest> nests(60);
  for (auto& [extents, row_axes] : nests) {
    extents = {kWidths[random() % kWidths.size()]};
    const unsigned outer_axes = 1 + random() % 4;
    for (unsigned axis = 0; axis < outer_axes; ++axis) extents.push_back(1 + random() % 5);
    row_axes = static_cast<int>(1 + random() % outer_axes);
  }
  nests.push_back({{3, 2, 2, 1, 2, 3, 2, 2}, 4});
  expect_right_fusions(device, nests, 1, 0);
}

BOOST_DATA_TEST_CASE(nests_that_span_blocks_and_threads_give_the_exact_results, available_devices(),
                     device) {
  const std::vector<LoopNest> nests{{{70001, 1}},   {{65544, 1}},        {{1, 40000}},
                                    {{64, 1100}},   {{6, 101, 70}, 2},   {{24, 49, 40}},
                                    {{768, 67}},    {{1001, 13, 3}},     {{8192, 5}},
                                    {{2056, 3, 7}}, {{40, 9, 31, 5}, 2}, {{8191, 2, 2}, 2}};
  expect_right_fusions(device, nests, 3, 1000);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
