// What the golden cases do not cover: random layers, SyncBN, and true derivatives.
#include <cmath>
#include <numeric>

#include "layers/filler.h"
#include "one_layer.h"
#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

// On a bottom of 3x2x3x2.
const std::vector<std::string> kSmoothLayers{
    "type: 'BatchNorm'",
    "type: 'BN' bn_param { slope_filler { type: 'gaussian' } }",
    "type: 'BN' bn_param { slope_filler { type: 'gaussian' } frozen: true }",
    "type: 'SyncBN' bn_param { slope_filler { type: 'gaussian' } }",
    "type: 'Dropout'",
    "type: 'Softmax'",
    "type: 'ReLU6'",
    "type: 'Pooling' pooling_param { pool: AVE global_pooling: true }",
    "type: 'Convolution' convolution_param { num_output: 4 group: 2 kernel_size: 2 dilation: 2 "
    "pad: 1 weight_filler { type: 'gaussian' } }",
};

std::pair<double, double> mean_and_deviation(const std::vector<float>& values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const float value : values) squares += (value - mean) * (value - mean);
  return {mean, std::sqrt(squares / count)};
}

Tensor filled_by(const std::string& text, const Shape& shape) {
  proto::FillerParameter filler;
  parse_prototxt(text, "filler", filler);
  return fill(filler, shape, RandomKey{3});
}

}  // namespace

BOOST_AUTO_TEST_SUITE(layers)

BOOST_DATA_TEST_CASE(gradients_meet_finite_differences,
                     boost::unit_test::data::make(available_devices()) * kSmoothLayers, device,
                     fields) {
  expect_true_gradients(one_layer({3, 2, 3, 2}, fields), device);
}

BOOST_DATA_TEST_CASE(pooling_takes_one_to_three_axes, available_devices(), device) {
  const std::string fields = "type: 'Pooling' pooling_param { kernel_size: 2 stride: 2 }";
  const Tensor x({1, 1, 2, 2, 3}, {1, 2, 3, 4, 5, 6, 9, 8, 7, 0, 1, 2});
  expect_close(TestNet(one_layer(x.shape, fields), device).forward({{"x", x}})["y"],
               Tensor({1, 1, 1, 1, 2}, {9, 7}), 0);
  expect_true_gradients(one_layer({1, 2, 3, 3, 3}, fields), device);
  expect_true_gradients(one_layer({2, 2, 5}, fields), device);
}

BOOST_DATA_TEST_CASE(sync_bn_normalises_by_the_unbiased_variance, available_devices(), device) {
  TestNet test(one_layer({3, 1}, "type: 'SyncBN' bn_param { slope_filler { value: 1 } eps: 0 }"),
               device);
  expect_close(test.forward({{"x", Tensor({3, 1}, {1, 3, 5})}})["y"].values, {-1, 0, 1}, 1e-6);
  const ParameterStore& parameters = test.net.parameters();
  expect_close(parameters.read(parameters.of_layer(1)[3]).values, {0.4F}, 1e-6);
}

BOOST_DATA_TEST_CASE(batch_norm_is_stable_for_a_large_mean, available_devices(), device) {
  Tensor x({4096, 1});
  for (int i = 0; float& value : x.values) value = i++ % 2 == 0 ? 9999 : 10001;
  const Tensor y =
      TestNet(one_layer(x.shape, "type: 'BatchNorm'"), device).forward({{"x", x}})["y"];
  expect_close({y.values[0], y.values[1]}, {-1, 1}, 1e-5);
}

BOOST_DATA_TEST_CASE(an_empty_batch_leaves_the_running_statistics, available_devices(), device) {
  TestNet test(one_layer({2, 1}, "type: 'BatchNorm'"), device);
  test.forward({{"x", Tensor({2, 1}, {1, 5})}});
  test.forward({{"x", Tensor({0, 1})}});
  const ParameterStore& parameters = test.net.parameters();
  std::vector<float> running;
  for (const ParameterUse& use : parameters.of_layer(1))
    running.push_back(parameters.read(use).values[0]);
  expect_close(running, {3, 8, 1}, 1e-6);
}

BOOST_DATA_TEST_CASE(dropout_keeps_the_mean_and_draws_afresh, available_devices(), device) {
  TestNet test(one_layer({8, 5, 25, 25}, "type: 'Dropout' dropout_param { dropout_ratio: 0.75 }"),
               device);
  const Tensor first = test.forward({{"x", Tensor({8, 5, 25, 25}, 1)}})["y"];
  BOOST_TEST(std::abs(mean_and_deviation(first.values).first - 1) < 0.04);
  BOOST_TEST(std::ranges::max(first.values) == 4);
  const PassResult next =
      test.runner.run({}, {.tops = {{0, TensorRef::holding(Tensor(first.shape, 1))}}});
  BOOST_TEST(distance(test.read(*next.program, "y").values, first.values) > 1);
}

BOOST_DATA_TEST_CASE(a_nan_passes_through_relu_and_max_pooling, available_devices(), device) {
  const Tensor x({1, 1, 1, 3}, {1, NAN, 2});
  TestNet test(
      one_layer(x.shape, "type: 'ReLU'") +
          "layer { type: 'Pooling' bottom: 'y' top: 'z' pooling_param { global_pooling: true } }",
      device);
  BOOST_TEST(std::isnan(test.forward({{"x", x}})["z"].values[0]));
  TestNet regions(input("x", x.shape) + input("boxes", {1, 5}) +
                      "layer { type: 'ROIPooling' bottom: ['x', 'boxes'] top: 'y' "
                      "roi_pooling_param { pooled_h: 1 pooled_w: 1 } }",
                  device);
  const Tensor box({1, 5}, {0, 0, 0, 2, 0});
  BOOST_TEST(std::isnan(regions.forward({{"x", x}, {"boxes", box}})["y"].values[0]));
}

BOOST_DATA_TEST_CASE(dummy_data_follows_its_fillers, available_devices(), device) {
  Tensors tops = TestNet(R"(layer { type: "DummyData" top: ["a", "b"] dummy_data_param {
      num: 10 channels: 3 height: 21 width: 21
      data_filler { type: "gaussian" mean: 3 std: 2 } data_filler { value: 7 } } })",
                         device)
                     .forward();
  const auto [mean, deviation] = mean_and_deviation(tops["a"].values);
  BOOST_TEST(std::abs(mean - 3) < 0.06);
  BOOST_TEST(std::abs(deviation - 2) < 0.06);
  expect_close(tops["b"], Tensor({10, 3, 21, 21}, 7), 0);

  tops =
      TestNet(
          R"(layer { type: "DummyData" top: ["a", "b"] dummy_data_param { shape { dim: [1000, 2] }
      data_filler { type: "positive_unitball" } data_filler { type: "gaussian" sparse: 250 } } })",
          device)
          .forward();
  expect_close({tops["a"].values[2] + tops["a"].values[3]}, {1}, 1e-6);
  BOOST_TEST(tops["a"].values[0] != tops["a"].values[2]);
  BOOST_TEST(std::abs(std::ranges::count(tops["b"].values, 0) - 1500) < 80);
}

BOOST_AUTO_TEST_CASE(fillers_have_the_spread_of_their_formulas) {
  const std::map<std::string, double> deviations{
      {"type: 'uniform' min: -1 max: 1", std::sqrt(1 / 3.0)},
      {"type: 'gaussian' std: 0.1", 0.1},
      {"type: 'gaussian' sparse: 50", 0.5},
      {"type: 'xavier'", std::sqrt(1 / 450.0)},
      {"type: 'xavier' variance_norm: AVERAGE", std::sqrt(1 / 1125.0)},
      {"type: 'msra' variance_norm: FAN_OUT", std::sqrt(2 / 1800.0)}};
  for (const auto& [text, expected] : deviations) {
    const auto [mean, deviation] = mean_and_deviation(filled_by(text, {200, 50, 3, 3}).values);
    BOOST_TEST(std::abs(mean) < 0.02 * expected, text);
    BOOST_TEST(std::abs(deviation / expected - 1) < 0.02, text);
  }
}

BOOST_AUTO_TEST_CASE(structured_fillers_have_their_structure) {
  expect_close(filled_by("type: 'bilinear'", {1, 1, 3, 3}).values,
               {0.25, 0.5, 0.25, 0.5, 1, 0.5, 0.25, 0.5, 0.25}, 1e-7);
  expect_close({filled_by("type: 'bilinear'", {1, 1, 4, 4}).values[1]}, {0.25F * 0.75F}, 1e-7);
  const std::vector<float> ball = filled_by("type: 'positive_unitball'", {2, 2}).values;
  expect_close({ball[0] + ball[1], ball[2] + ball[3]}, {1, 1}, 1e-6);
  BOOST_TEST(std::ranges::min(ball) > 0);
}

BOOST_AUTO_TEST_CASE(a_wrong_setting_is_named_with_its_layer) {
  const std::map<std::string, std::string> mistakes{
      {"type: 'Convolution' convolution_param { num_output: 2 }", "kernel_size is missing"},
      {"type: 'Convolution' convolution_param { num_output: 2 kernel_size: 9 }", "reaches past"},
      {"type: 'Convolution' convolution_param { num_output: 2 kernel_size: 1 stride: 0 }",
       "stride is 0x0"},
      {"type: 'Convolution' convolution_param { num_output: 2 kernel_size: 1 group: 2 }",
       "group is 2"},
      {"type: 'InnerProduct' inner_product_param { num_output: 2 weight_filler { type: 'xaver' } }",
       "\"xavier\"?"},
      {"type: 'Dropout' dropout_param { dropout_ratio: 1 }", "dropout_ratio is 1"},
      {"type: 'Pooling' top: 'mask' pooling_param { pool: AVE kernel_size: 2 }",
       "gives 1 top, not 2"},
      {"type: 'Log' log_param { base: 1 }", "base is 1"},
      {"type: 'Filter'", "(Filter): this layer type is not supported"},
      {"type: 'Upsample'", "needs a scale"},
      {"type: 'Upsample' upsample_param { upsample_h: 8 upsample_w: 7 }", "multiples of the sides"},
      {"type: 'Upsample' bottom: 'x' upsample_param { upsample_h: 7 upsample_w: 7 }", "SegNet"},
      {"type: 'ShuffleChannel' shuffle_channel_param { group: 2 }", "divide the bottom's 3"},
      {"type: 'DepthwiseConvolution' convolution_param { kernel_size: 1 group: 1 }", "group is 1"},
      {"type: 'Python'", "(Python): python_param needs a module"},
      {"type: 'Eltwise'", "at least 2 bottoms"},
      {"type: 'ReLU' param { lr_mult: 1 }", "0 blobs"},
      {"type: 'Softmax' softmax_param { axis: 4 }", "no axis 4"}};
  for (const auto& mistake : mistakes) {
    expect_error(
        [&] {
          TestNet(one_layer({2, 3, 4, 4}, mistake.first), "cpu");
        },
        {mistake.second, "net.prototxt:2: layer \"layer\""});
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
