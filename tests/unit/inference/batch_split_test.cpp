#include "inference/batch_split.h"

#include "support/expect.h"
#include "unit/inference/served_nets.h"

namespace lockstep::test {
namespace {

Model served_on_two_threads() { return {"net.prototxt", "net.caffemodel", {on_cpu(2)}}; }

// 0 for a batch that stays whole. One image of 64 x 64 is worth a part.
Index parts_of_batch(Index samples, Index side = 64) {
  const auto split =
      split_batch(*served_on_two_threads().loaded(), {{"data", {samples, 3, side, side}}}, 2);
  return split ? split->parts : 0;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(batch_splits)

BOOST_AUTO_TEST_CASE(only_parts_that_are_large_and_about_equal_pay) {
  const TestModel net(served_convolutions());
  BOOST_TEST(parts_of_batch(4) == 4);
  BOOST_TEST(parts_of_batch(7) == 6);
  BOOST_TEST(parts_of_batch(8, 48) == 4);
  for (const Index samples : {0, 1, 3}) BOOST_TEST(parts_of_batch(samples) == 0);
  BOOST_TEST(parts_of_batch(8, 12) == 0);
}

BOOST_AUTO_TEST_CASE(a_net_whose_samples_are_not_independent_stays_whole) {
  for (const char* last : {
           R"(type: "Softmax" softmax_param { axis: 0 })",
           R"(type: "Reduction")",
           R"(type: "Concat" bottom: "prob" concat_param { axis: 0 })",
           R"(type: "Reshape" reshape_param { shape { dim: [2, -1] } })",
           R"(type: "BatchNorm" batch_norm_param { use_global_stats: false })",
           R"(type: "Dropout" phase: TRAIN)",
       }) {
    BOOST_TEST_INFO_SCOPE(last);
    const TestModel net(served_convolutions() +
                        fmt::format(R"(layer {{ name: "y" bottom: "prob" top: "y" {} }})", last));
    BOOST_TEST(parts_of_batch(4) == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_net_that_counts_its_samples_stays_whole) {
  const auto parts_with_sum_of = [](const char* blob) {
    const TestModel net(served_convolutions() + fmt::format(R"(
      layer {{ name: "fixed" type: "DummyData" top: "fixed"
          dummy_data_param {{ shape {{ dim: [8, 10] }} data_filler {{ value: 1 }} }} }}
      layer {{ name: "each" type: "Crop" bottom: ["fixed", "prob"] top: "each" crop_param {{ axis: 0 }} }}
      layer {{ name: "unread" type: "Silence" bottom: "each" }}
      layer {{ name: "total" type: "Reduction" bottom: "{}" top: "total" }}
      layer {{ name: "y" type: "Scale" bottom: ["prob", "total"] top: "y" }})",
                                                            blob));
    return parts_of_batch(4);
  };
  BOOST_TEST(parts_with_sum_of("fixed") == 4);
  BOOST_TEST(parts_with_sum_of("each") == 0);
}

BOOST_AUTO_TEST_CASE(parts_give_the_bits_that_single_samples_give) {
  const TestModel net(served_convolutions());
  Session session(served_on_two_threads());
  const Tensor images = served_images(7, 64).at("data");
  std::vector<float> expected;
  for (Index i = 0; i < 7; ++i) {
    const ArrayView image{&images.values[i * images.shape.count(1)], images.shape.with(0, 1)};
    std::ranges::copy(session.run_views({{"data", image}}).at("prob").values,
                      std::back_inserter(expected));
  }
  const Tensor scores = session.run({{"data", images}}).at("prob");
  BOOST_TEST(to_string(scores.shape) == "7x10");
  BOOST_TEST(scores.values == expected);
}

BOOST_AUTO_TEST_CASE(a_bad_input_gives_the_error_of_the_whole_batch) {
  const TestModel net(served_transformer());
  const Model model = served_on_two_threads();
  BOOST_TEST(split_batch(*model.loaded(), {{"ids", {200, 20}}}, 2).has_value());
  Tensors tokens = served_tokens(200, 20);
  Session session(model);
  const Tensors before = session.run(tokens);
  const float id = std::exchange(tokens["ids"].values.back(), 50);
  expect_error([&] { session.run(tokens); }, {"\"words\"", "50"});
  tokens["ids"].values.back() = id;
  expect_same_blobs(session.run(tokens), before, 0);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
