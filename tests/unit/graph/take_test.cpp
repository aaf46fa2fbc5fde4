#include <random>

#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {

BOOST_AUTO_TEST_SUITE(lookups)

// The counts lie on both sides of those at which the sort takes another round.
BOOST_DATA_TEST_CASE(a_gradient_adds_the_picks_of_each_slice_in_their_order, available_devices(),
                     device) {
  constexpr Index kSlices = 50, kColumns = 5;
  std::mt19937 random(1);
  for (const Index picks : {1, 2, 16, 17, 256, 257, 4100}) {
    Tensor ids(Shape{picks});
    // Half of them are the same.
    for (float& id : ids.values) id = static_cast<float>(random() % 2 * (random() % kSlices));
    const Tensor gradient = spread_values({picks, kColumns}, 2);
    Tensor expected(Shape{kSlices, kColumns});
    for (Index i = 0; i < picks * kColumns; ++i) {
      const auto slice = static_cast<Index>(ids.values[i / kColumns]);
      expected.values[slice * kColumns + i % kColumns] += gradient.values[i];
    }
    TestNet test(input("ids", {picks}) + R"(layer { name: "embed" type: "Embed" bottom: "ids"
                   top: "x" embed_param { input_dim: 50 num_output: 5 bias_term: false } })",
                 device);
    expect_close(test.backward({{"ids", ids}}, {{"x", gradient}}).at("d embed 0"), expected, 0);
  }
}

// The sum's gradient is both the table that the picks are added to, and the picks.
BOOST_DATA_TEST_CASE(a_gradient_is_not_overwritten_while_it_is_picked, available_devices(),
                     device) {
  TestNet test(input("ids", {3}) + R"(
    layer { name: "p" type: "Parameter" top: "p" parameter_param { shape { dim: [3, 1] } } }
    layer { type: "BatchReindex" bottom: ["p", "ids"] top: "turned" }
    layer { type: "Eltwise" bottom: ["p", "turned"] top: "sum" }
    layer { type: "Power" bottom: "sum" top: "y" power_param { scale: 2 } })",
               device);
  const Tensors results =
      test.backward({{"ids", Tensor({3}, {1, 2, 0})}}, {{"y", Tensor({3, 1}, {1, 10, 100})}});
  expect_close(results.at("d p 0"), Tensor({3, 1}, {202, 22, 220}), 0);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
