// The layers that the golden cases lack, against answers worked out by hand and finite differences.
#include <cmath>
#include <numeric>
#include <regex>

#include "solver/evaluation.h"
#include "support/expect.h"
#include "support/files.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

struct Example {
  std::string fields;
  std::vector<Tensor> bottoms;
  Tensor top;
  std::vector<int> fixed;  // The bottoms that have no gradient.

  std::string net() const {
    std::string text;
    std::string wiring;
    for (std::size_t i = 0; i < bottoms.size(); ++i) {
      text += input(std::to_string(i), bottoms[i].shape);
      wiring += fmt::format("bottom: '{}' ", i);
    }
    return text + "layer { name: 'layer' top: 'y' " + wiring + fields + " }";
  }

  friend std::ostream& operator<<(std::ostream& out, const Example& example) {
    return out << example.fields;
  }
};

Tensor counting(const Shape& shape) {
  Tensor tensor(shape);
  std::iota(tensor.values.begin(), tensor.values.end(), 1.0F);
  return tensor;
}

// clang-format off
const std::vector<Example> kExamples{
    {"type: 'SmoothL1Loss'", {{{2, 1}, {0.5, 3}}, {{2, 1}, {0, 0}}}, Tensor({}, (0.125F + 2.5F) / 2)},
    {"type: 'SmoothL1Loss' smooth_l1_loss_param { sigma: 2 }",
     {{{1, 2}, {0.1F, 1}}, {{1, 2}, {0, 0}}, {{1, 2}, {2, 1}}, {{1, 2}, {1, 3}}},
     Tensor({}, 0.08F + 3 * 0.875F), {2, 3}},
    {"type: 'BatchReduction' batch_reduction_param { reduction_param { operation: ASUM axis: 1 } }",
     {{{2, 2}, {1, -2, -3, 4}}}, {{2}, {3, 7}}},
    {"type: 'BatchReduction' batch_reduction_param { reduction_param { operation: SUMSQ axis: 1 } }",
     {{{2, 2}, {1, -2, -3, 4}}}, {{2}, {5, 25}}},
    {"type: 'ROIPooling' roi_pooling_param { pooled_h: 1 pooled_w: 2 }",
     {counting({2, 1, 2, 3}), {{3, 5}, {1, 0, 0, 2, 1,  1, 0, 0, 1, 1,  0, 0, 0, 1, 0}}},
     {{3, 1, 1, 2}, {11, 12, 10, 11, 1, 2}}, {1}},
    {"type: 'Interp' interp_param { zoom_factor: 2 }", {counting({1, 1, 2, 2})},
     {{1, 1, 3, 3}, {1, 1.5, 2, 2, 2.5, 3, 3, 3.5, 4}}},
    {"type: 'Interp' interp_param { shrink_factor: 2 }", {counting({1, 1, 3, 3})}, {{1, 1, 2, 2}, {1, 3, 7, 9}}},
    {"type: 'Interp' interp_param { zoom_factor: 2 pad_beg: -1 }", {counting({1, 1, 2, 3})}, {{1, 1, 1, 3}, {5, 5.5, 6}}},
    {"type: 'Interp'", {counting({1, 1, 1, 2}), Tensor({1, 1, 2, 4})},
     {{1, 1, 2, 4}, {1, 4 / 3.0F, 5 / 3.0F, 2, 1, 4 / 3.0F, 5 / 3.0F, 2}}},
    {"type: 'Axpy'", {{{1, 2, 1, 1}, {2, -1}}, counting({1, 2, 1, 2}), Tensor({1, 2, 1, 2}, 10)},
     {{1, 2, 1, 2}, {12, 14, 7, 6}}},
    {"type: 'Where'", {{{1, 2}, {1, 0}}, counting({2, 2}), {{2, 1}, {-1, -2}}}, {{2, 2}, {1, -1, 3, -2}}, {0}},
    {"type: 'Permute' permute_param { order: [2, 0] }", {counting({1, 2, 3})}, {{3, 1, 2}, {1, 4, 2, 5, 3, 6}}},
    {"type: 'Convolution' convolution_param { num_output: 1 bias_term: false } blobs { shape { dim: [1, 2] } data: [1, 2] }",
     {counting({2, 2})}, {{2, 1}, {5, 11}}},
    {"type: 'Convolution' convolution_param { num_output: 2 group: 2 kernel_size: [2, 1, 1, 2] pad: [1, 0, 0, 0]"
     " stride: 2 bias_term: false } blobs { shape { dim: [2, 1, 2, 1, 1, 2] } data: [1, 2, 3, 4, 0, 1, -1, 0] }",
     {counting({1, 2, 2, 1, 1, 2})}, {{1, 2, 2, 1, 1, 1}, {11, 11, -5, 8}}},
    {"type: 'Deconvolution' convolution_param { num_output: 1 kernel_size: [2, 1, 1, 2] bias_term: false }"
     " blobs { shape { dim: [1, 1, 2, 1, 1, 2] } data: [1, 2, 3, 4] }",
     {counting({2, 1, 2, 1, 1, 1})}, {{2, 1, 3, 1, 1, 2}, {1, 2, 5, 8, 6, 8, 3, 6, 13, 20, 12, 16}}},
    {"type: 'LayerNorm' layer_norm_param { eps: 3 } blobs { shape { dim: 2 } data: [2, 4] } blobs { shape { dim: 2 } data: [0, 1] }",
     {{{2, 2}, {1, 3, 7, 7}}}, {{2, 2}, {-1, 3, 0, 1}}},
    {"type: 'MatMul'", {counting({2, 1, 2}), counting({2, 2, 1})}, {{2, 1, 1}, {5, 25}}},
    {"type: 'MatMul' matmul_param { transpose_right: true }", {counting({2, 1, 2}), counting({3, 2})},
     {{2, 1, 3}, {5, 11, 17, 11, 25, 39}}},
    {"type: 'MatMul' matmul_param { transpose_left: true }", {counting({2, 2, 1}), counting({2, 2})},
     {{2, 1, 2}, {7, 10, 15, 22}}},
    {"type: 'PositionEmbed' position_embed_param { num_positions: 3 class_token: true }"
     " blobs { shape { dim: [3, 1] } data: [1, 2, 3] } blobs { shape { dim: 1 } data: 0.5 }",
     {counting({2, 1, 1})}, {{2, 2, 1}, {1.5, 3, 1.5, 4}}},
    {"type: 'SelectToken' select_token_param { index: -1 }", {counting({2, 2, 2})}, {{2, 2}, {3, 4, 7, 8}}},
    {"type: 'SelectToken'", {counting({2, 3, 1}), {{2, 3}, {1, 9, 9, 5, 0, 0}}}, {{2, 1}, {2, 4}}, {1}},
    {"type: 'SoftmaxWithLoss' softmax_param { axis: 2 }",
     {{{1, 1, 2, 2}, {std::log(3.0F), 0, 0, 0}}, {{2}, {0, 1}}}, Tensor({}, -std::log(0.75F * 0.5F) / 2), {1}},
    {"type: 'ReLU6'", {{{3}, {-1, 2, 7}}}, {{3}, {0, 2, 6}}},
    {"type: 'ConvolutionDepthwise' convolution_param { num_output: 2 kernel_h: 1 kernel_w: 2 bias_term: false }"
     " blobs { shape { dim: [2, 1, 1, 2] } data: [1, 1, 2, -1] }",
     {counting({1, 2, 1, 3})}, {{1, 2, 1, 2}, {3, 5, 3, 4}}},
    {"type: 'DepthwiseConvolution' convolution_param { num_output: 2 group: 2 kernel_h: 1 kernel_w: 2 }"
     " blobs { shape { dim: [2, 1, 1, 2] } data: [1, 1, 2, -1] } blobs { shape { dim: 2 } data: [0, 10] }",
     {counting({1, 2, 1, 3})}, {{1, 2, 1, 2}, {3, 5, 13, 14}}},
    {"type: 'Upsample' upsample_param { scale: 2 }", {counting({2, 1, 1, 2})},
     {{2, 1, 2, 4}, {1, 1, 2, 2, 1, 1, 2, 2, 3, 3, 4, 4, 3, 3, 4, 4}}},
    {"type: 'Upsample' upsample_param { scale_h: 1 scale_w: 3 }", {counting({1, 1, 2, 1})},
     {{1, 1, 2, 3}, {1, 1, 1, 2, 2, 2}}},
    {"type: 'Upsample' upsample_param { upsample_h: 4 upsample_w: 2 }", {counting({1, 1, 2, 2})},
     {{1, 1, 4, 2}, {1, 2, 1, 2, 3, 4, 3, 4}}},
    {"type: 'ShuffleChannel' shuffle_channel_param { group: 2 }", {counting({1, 6, 1, 2})},
     {{1, 6, 1, 2}, {1, 2, 7, 8, 3, 4, 9, 10, 5, 6, 11, 12}}},
    {"type: 'Normalize' norm_param { eps: 11 }", {{{2, 2}, {3, 4, 0, 0}}}, {{2, 2}, {0.5, 4 / 6.0F, 0, 0}}},
    {"type: 'Normalize' norm_param { scale_filler { value: 20 } }", {{{1, 2, 1, 2}, {1, 2, 2, 4}}},
     {{1, 2, 1, 2}, {4, 8, 8, 16}}},
    {"type: 'Normalize' norm_param { across_spatial: false channel_shared: false } blobs { shape { dim: 2 } data: [10, 5] }",
     {{{1, 2, 1, 2}, {3, 0, 4, 2}}}, {{1, 2, 1, 2}, {6, 0, 4, 5}}},
    {"type: 'BatchNorm' batch_norm_param { eps: 0 scale_bias: true scale_filler { value: 2 } bias_filler { value: 1 } }",
     {{{4, 1}, {1, 1, 3, 3}}}, {{4, 1}, {-1, -1, 3, 3}}},
    {"type: 'Pooling' pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }", {counting({1, 1, 3, 3})},
     Tensor({1, 1, 1, 1}, 5)},
    {"type: 'Dropout' phase: TEST dropout_param { dropout_ratio: 0.25 scale_train: false }", {{{2}, {4, 8}}},
     {{2}, {3, 6}}},
    {"type: 'SoftmaxWithLoss' loss_param { label_smoothing: 0.2 ignore_label: 9 }",
     {{{2, 2}, {std::log(3.0F), 0, 5, 5}}, {{2}, {0, 9}}},
     Tensor({}, -0.9F * std::log(0.75F) - 0.1F * std::log(0.25F)), {1}},
    // The weights add up to less than 1, and still divide the loss.
    {"type: 'SoftmaxWithLoss' loss_param { class_weight: [0.1, 0.3] ignore_label: 9 }",
     {{{3, 2}, {std::log(3.0F), 0, 0, 0, 7, 1}}, {{3}, {0, 1, 9}}},
     Tensor({}, -(0.1F * std::log(0.75F) + 0.3F * std::log(0.5F)) / 0.4F), {1}},
    {"type: 'SoftmaxWithLoss' loss_param { class_weight: [2, 3] label_smoothing: 0.2 }",
     {{{1, 2}, {std::log(3.0F), 0}}, Tensor(Shape{1})},
     Tensor({}, -(0.9F * 2 * std::log(0.75F) + 0.1F * 3 * std::log(0.25F)) / 2), {1}},
    {"type: 'SigmoidCrossEntropyLoss' loss_param { pos_weight: [3, 5] }",
     {{{1, 2}, {std::log(3.0F), std::log(3.0F)}}, {{1, 2}, {1, 0}}},
     Tensor({}, -3 * std::log(0.75F) - std::log(0.25F)), {1}},
    {"type: 'SigmoidCrossEntropyLoss' loss_param { pos_weight: 3 }", {{{1, 2}, {0, 0}}, {{1, 2}, {1, 0.5}}},
     Tensor({}, -5 * std::log(0.5F)), {1}},
    {"type: 'RMSNorm' rms_norm_param { eps: 3.5 head_size: 2 } blobs { shape { dim: 2 } data: [2, 4] }",
     {{{1, 4}, {3, -4, 1, 0}}}, {{1, 4}, {1.5, -4, 1, 0}}},
    {"type: 'Rotate'", {counting({1, 1, 4}), {{1, 1, 2, 2, 2}, {0, 1, 1, 0, -1, 0, 0, 1}}}, {{1, 1, 4}, {-3, 2, 1, 4}}, {1}},
    {"type: 'Attention' attention_param { num_heads: 2 num_key_value_heads: 1 causal: true window: 2 }",
     {Tensor({1, 3, 2}), Tensor({1, 3, 1}), counting({1, 3, 1})}, {{1, 3, 2}, {1, 1, 1.5, 1.5, 2.5, 2.5}}},
    {"type: 'InnerProduct' inner_product_param { num_output: 1 bias_term: false lora { rank: 1 alpha: 3 } }"
     " blobs { shape { dim: [1, 2] } data: [1, 0] } blobs { shape { dim: [1, 2] } data: [0, 1] } blobs { shape { dim: [1, 1] } data: 2 }",
     {counting({1, 2})}, Tensor({1, 1}, 13)},
    {"type: 'PoolTokens'", {counting({2, 3, 1}), {{2, 3}, {1, 1, 0, 0, 0, 0}}}, {{2, 1}, {1.5, 0}}, {1}},
    {"type: 'PoolTokens' pool_tokens_param { pool: MAX }", {{{1, 3, 2}, {-1, -4, -3, -2, 5, 5}}, {{1, 3}, {1, 1, 0}}},
     {{1, 2}, {-1, -2}}, {1}},
    {"type: 'PoolTokens' pool_tokens_param { pool: LAST }", {counting({1, 3, 1}), {{1, 3}, {1, 1, 0}}}, Tensor({1, 1}, 2), {1}},
    {"type: 'PoolTokens' pool_tokens_param { pool: WEIGHTED_MEAN }", {counting({1, 3, 1}), {{1, 3}, {1, 1, 0}}},
     Tensor({1, 1}, 5 / 3.0F), {1}},
    {"type: 'PoolTokens' pool_tokens_param { pool: MEAN_SQRT_LEN }", {counting({1, 4, 1}), Tensor({1, 4}, 1)},
     Tensor({1, 1}, 5), {1}},
    {"type: 'PositionEmbed' position_embed_param { num_positions: 4 first_position: 2 }"
     " blobs { shape { dim: [4, 1] } data: [10, 20, 30, 40] }", {counting({1, 2, 1})}, {{1, 2, 1}, {31, 42}}},
    {"type: 'PositionEmbed' position_embed_param { num_positions: 4 grid_height: 1 grid_width: 2 }"
     " blobs { shape { dim: [4, 1] } data: [1, 2, 3, 4] }", {counting({1, 2, 1})}, {{1, 2, 1}, {3, 5}}},
    {"type: 'BN' bn_param { use_global_stats: true eps: 0 } blobs { shape { dim: [1, 1] } data: 3 } blobs { shape { dim: [1, 1] } data: 1 }"
     " blobs { shape { dim: [1, 1] } data: 1 } blobs { shape { dim: [1, 1] } data: 4 }", {counting({2, 1})}, {{2, 1}, {1, 2.5}}},
};
// clang-format on

}  // namespace

BOOST_AUTO_TEST_SUITE(references)

BOOST_DATA_TEST_CASE(examples_have_their_answers_and_true_gradients,
                     boost::unit_test::data::make(available_devices()) * kExamples, device,
                     example) {
  Tensors inputs;
  Tensors fixed;
  for (int i = 0; const Tensor& bottom : example.bottoms) inputs[std::to_string(i++)] = bottom;
  for (const int i : example.fixed) fixed[std::to_string(i)] = example.bottoms[i];
  expect_close(TestNet(example.net(), device).forward(inputs)["y"], example.top, 1e-6);
  expect_true_gradients(example.net(), device, fixed);
}

BOOST_DATA_TEST_CASE(three_bottoms_of_smooth_l1_weight_the_error_once, available_devices(),
                     device) {
  const Example example{"type: 'SmoothL1Loss'",
                        {{{1, 2}, {0.2F, 4}}, Tensor({1, 2}), {{1, 2}, {2, 0.5}}}};
  Tensors results = TestNet(example.net(), device)
                        .backward({{"0", example.bottoms[0]}, {"2", example.bottoms[2]}});
  expect_close(results["y"].values, {0.08F + 1.5F}, 1e-6);
  expect_close(results["d 0"].values, {0.4F, 1}, 1e-6);
}

BOOST_DATA_TEST_CASE(stochastic_pooling_picks_in_proportion, available_devices(), device) {
  Tensor x({4000, 1, 1, 2});
  for (int i = 0; float& value : x.values) value = i++ % 2 == 0 ? 1 : 3;
  const Example example{"type: 'Pooling' pooling_param { pool: STOCHASTIC global_pooling: true }",
                        {x}};
  Tensors results =
      TestNet(example.net(), device).backward({{"0", x}}, {{"y", Tensor({4000, 1, 1, 1}, 1)}});
  const std::vector<float>& y = results["y"].values;
  BOOST_TEST(std::abs(std::ranges::count(y, 3) - 3000) < 100);
  BOOST_TEST(std::ranges::count(y, 3) + std::ranges::count(y, 1) == 4000);
  for (int i = 0; i < 20; ++i) BOOST_TEST(results["d 0"].values[2 * i + 1] == (y[i] == 3 ? 1 : 0));
  TestNet tested(parse_net(example.net(), proto::TEST), make_context(device));
  expect_close(tested.forward({{"0", x}})["y"], Tensor({4000, 1, 1, 1}, 2.5), 1e-6);
}

BOOST_DATA_TEST_CASE(a_recurrent_state_lasts_from_batch_to_batch, available_devices(), device) {
  for (const std::string type : {"LSTM", "RNN"}) {
    const Tensor x = spread_values({2, 1, 3}, 1);
    const Example example{
        "type: '" + type + "' recurrent_param { num_output: 2 weight_filler { type: 'gaussian' } }",
        {x, Tensor({2, 1})}};
    const Tensor whole =
        TestNet(example.net(), device).forward({{"0", x}, {"1", Tensor({2, 1}, 1)}})["y"];
    TestNet stepped(example.net(), device);
    for (auto step = x.values.begin(), y = whole.values.begin(); step != x.values.end();
         step += 3, y += 2) {
      const Tensors inputs{{"0", {{1, 1, 3}, std::vector(step, step + 3)}},
                           {"1", Tensor({1, 1}, 1)}};
      expect_close(stepped.forward(inputs)["y"].values, {y, y + 2}, 1e-6, type);
    }
  }
}

BOOST_DATA_TEST_CASE(mean_iou_comes_from_the_counts_of_the_whole_test, available_devices(),
                     device) {
  const Example example{"type: 'MeanIoU' top: 'z' accuracy_param { ignore_label: 255 }",
                        {Tensor({1, 3, 3}), Tensor({1, 3})}};
  TestNet test(example.net(), device);
  BlobCache& blobs = test.runner.blobs();
  // Class 0 is predicted for the labels 0, 0, 1, and then class 1 for 1, 0 and an ignored one.
  blobs.set("0", TensorRef::holding({{1, 3, 3}, {1, 1, 1, 0, 0, 0, 0, 0, 0}}));
  blobs.set("1", TensorRef::holding({{1, 3}, {0, 0, 1}}));
  const Evaluation result = evaluate(test.runner, 2, [&](int /*batch*/, const auto& /*outputs*/) {
    blobs.set("0", TensorRef::holding({{1, 3, 3}, {0, 0, 0, 1, 1, 1, 0, 0, 0}}));
    blobs.set("1", TensorRef::holding({{1, 3}, {1, 0, 255}}));
    return true;
  });
  const std::vector<float> ious = result.outputs[1].value.values;
  expect_close({ious[0], ious[1]}, {2 / 4.0F, 1 / 3.0F}, 1e-6);
  BOOST_TEST(std::isnan(ious[2]));
  expect_close(result.outputs[0].value.values, {5 / 12.0F}, 1e-6);
}

BOOST_AUTO_TEST_CASE(the_manual_lists_every_layer_type,
                     *boost::unit_test::precondition(has_source)) {
  const std::string manual = read_text(source_folder() / "docs/layers.md");
  const std::regex row(R"(\n\| `(\w+)` \|)");
  std::vector<std::string> listed;
  for (std::sregex_iterator at(manual.begin(), manual.end(), row), end; at != end; ++at)
    listed.push_back((*at)[1]);
  std::ranges::sort(listed);
  BOOST_TEST(listed == built_in_types(), boost::test_tools::per_element());
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
