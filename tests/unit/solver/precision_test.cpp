// Training in 16 bits.
#include <cfloat>
#include <cmath>
#include <random>

#include "formats/caffe/snapshot_files.h"
#include "kernels/update.h"
#include "support/expect.h"
#include "support/forwarding_device.h"
#include "support/random_nets.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

// Each number comes back as it is, and a value between two neighbours goes to the nearer one, or
// else to the even one.
template <class Format>
void expect_to_round_to_nearest_even(int infinity) {
  int wrong = 0;
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    const float low = Format::widen(bits);
    const float high = Format::widen(bits + 1);
    const float middle = low + (high - low) / 2;
    wrong += static_cast<int>(!(low < high) || Format::narrow(low) != bits ||
                              Format::narrow(-low) != (bits | 0x8000) ||
                              Format::narrow(middle) != bits + bits % 2 ||
                              Format::narrow(std::nextafter(middle, low)) != bits ||
                              Format::narrow(std::nextafter(middle, high)) != bits + 1);
  }
  BOOST_TEST(wrong == 0);
  BOOST_TEST(Format::narrow(FLT_MAX) == infinity);
  BOOST_TEST(std::isinf(Format::widen(infinity)));
  BOOST_TEST(std::isnan(Format::widen(Format::narrow(NAN))));
}

std::vector<float> saved_scale(const std::string& path) {
  const proto::SolverState state = read_solverstate(path);
  return {state.loss_scale().begin(), state.loss_scale().end()};
}

// Records the input channels of the convolutions that it plans.
class TensorCoreCpu final : public ForwardingDevice {
 public:
  using ForwardingDevice::plan;

  Index pitch_multiple(Precision /*precision*/) const override { return 8; }
  std::unique_ptr<Routine> plan(const ConvolutionProblem& problem,
                                const ConvolutionArrays& arrays) override {
    channels.insert(problem.input[1]);
    return ForwardingDevice::plan(problem, arrays);
  }

  std::set<Index> channels;
};

// Two convolutions share the image's 3 channels, and a third has 6 channels in 2 groups.
TestNet narrow_net(Context context, Precision precision) {
  const auto convolution = [](const char* bottom, const char* top, const char* fields) {
    return fmt::format(R"(layer {{ name: "{1}" type: "Convolution" bottom: "{0}" top: "{1}"
        convolution_param {{ {2} weight_filler {{ type: "xavier" }} bias_filler {{ value: 1 }} }} }})",
                       bottom, top, fields);
  };
  return TestNet(parse_net(input("x", {2, 3, 9, 7}) +
                           convolution("x", "a", "num_output: 16 kernel_size: 3 stride: 2 pad: 1") +
                           convolution("x", "b", "num_output: 6 kernel_size: 1") +
                           convolution("b", "c", "num_output: 4 kernel_size: 1 group: 2")),
                 std::move(context), {}, precision);
}

Tensors narrow_results(TestNet& test) {
  return test.backward(
      {{"x", spread_values({2, 3, 9, 7}, 1)}},
      {{"a", spread_values({2, 16, 5, 4}, 2)}, {"c", spread_values({2, 4, 9, 7}, 3)}});
}

// The FP16 results and gradients of a convolution of few channels.
Tensors random_convolution(int seed, int most_axes, Context context) {
  std::mt19937 random(seed);
  const auto between = [&](Index least, Index most) {
    return std::uniform_int_distribution(least, most)(random);
  };
  Shape x{2, between(1, 4)}, y{2, 8};
  std::string fields;
  for (Index axis = between(1, most_axes); axis > 0; --axis) {
    const Index size = between(1, 5), stride = between(1, 4), pad = between(0, 3);
    const Index dilation = between(0, 4) == 0 ? 2 : 1, extent = between(9, 12);
    fields += fmt::format(" kernel_size: {} stride: {} pad: {} dilation: {}", size, stride, pad,
                          dilation);
    x = x.joined({extent});
    y = y.joined({(extent + 2 * pad - dilation * (size - 1) - 1) / stride + 1});
  }
  const std::string layer = fmt::format(R"(layer {{ name: "y" type: "Convolution" bottom: "x"
      top: "y" convolution_param {{ num_output: 8 {} weight_filler {{ type: "xavier" }}
      bias_filler {{ value: 1 }} }} }})",
                                        fields);
  TestNet test(parse_net(input("x", x) + layer), std::move(context),
               {.compile = {.fuse = seed % 2 == 0}}, Precision::Fp16);
  return test.backward({{"x", spread_values(x, 1)}}, {{"y", spread_values(y, 2)}});
}

}  // namespace

BOOST_AUTO_TEST_SUITE(precision)

BOOST_AUTO_TEST_CASE(half_precision_rounds_to_the_nearest_even) {
  expect_to_round_to_nearest_even<BFloat16>(0x7F80);
  expect_to_round_to_nearest_even<Float16>(0x7C00);
  BOOST_TEST(BFloat16::widen(0x3FC0) == 1.5F);
  BOOST_TEST(Float16::widen(0x7BFF) == 65504);
  BOOST_TEST(Float16::widen(1) == 0x1p-24F);
}

BOOST_DATA_TEST_CASE(every_layer_takes_half_precision_bottoms, available_devices(), device) {
  for (int seed = 0; seed < kRandomNets; seed += 2) {
    const auto [text, types] = random_net(seed);
    if (types.contains("Threshold")) continue;  // A rounding can take a value over its step.
    BOOST_TEST_INFO_SCOPE(text);
    const Tensors wide = loss_and_gradients(text, make_context(device), seed);
    const Tensors narrow =
        loss_and_gradients(text, make_context(device), seed, {}, Precision::Fp16);
    // A rounding can flip a maximum, and with it a gradient.
    expect_close(narrow.at("the loss"), wide.at("the loss"), 2e-2, "the loss");
    for (const auto& [name, values] : narrow) expect_close(values, wide.at(name), 0.2, name);
  }
}

BOOST_DATA_TEST_CASE(a_run_stays_within_a_few_roundings_of_fp32, available_devices(), device) {
  const SmoothProject project;
  // Before batch norm has statistics, a test's blobs are past the range of FP16.
  const std::string fields =
      "test_interval: 10 test_initialization: false clip_gradients: 1 ema_decay: 0.9 ";
  for (const std::string& more : {std::string(), fields + "iter_size: 2"}) {
    const Run wide = train(project.config(more), make_context(device));
    for (const auto& [name, rounding] : {std::pair{"BF16", 0x1p-8}, {"FP16", 0x1p-11}}) {
      const double apart = distance(
          train(project.config(fmt::format("{} precision: {}", more, name)), make_context(device)),
          wide);
      BOOST_TEST(apart < 4 * rounding, name << " is off by " << apart);
      BOOST_TEST(apart > rounding / 100, name << " is only off by " << apart);
    }
  }
}

BOOST_DATA_TEST_CASE(an_overflow_skips_the_update_and_halves_the_scale, available_devices(),
                     device) {
  const SmoothProject project;
  project.replace("top: \"loss\"", "top: \"loss\" loss_weight: 1000");
  const std::string fields =
      "precision: FP16 deterministic: true base_lr: 1e-5 snapshot: 1 snapshot_prefix: 'run' ";
  const Run whole = train(project.config(fields), make_context(device));
  expect_close(saved_scale("run_iter_2.solverstate"), {AdjustLossScale::kFirst / 4, 0}, 0);
  const auto filters = [](int iteration) {
    return read_caffemodel(fmt::format("run_iter_{}.caffemodel", iteration))[0].blobs[0].tensor;
  };
  BOOST_TEST(filters(2).values == filters(1).values);
  BOOST_TEST(filters(20).values != filters(1).values);
  BOOST_TEST(saved_scale("run_iter_20.solverstate")[1] > 0);

  const Run resumed =
      train(project.config(fields), make_context(device), {.snapshot = "run_iter_3.solverstate"});
  BOOST_TEST(resumed.weights == whole.weights);
}

BOOST_DATA_TEST_CASE(gradients_that_always_overflow_end_the_run, available_devices(), device) {
  const SmoothProject project;
  project.replace("top: \"loss\"", "top: \"loss\" loss_weight: 1e30");
  expect_error(
      [&] {
        train(project.config("precision: FP16 max_iter: 50 display: 10"), make_context(device));
      },
      {"not finite at any loss scale"});
}

BOOST_DATA_TEST_CASE(products_are_rounded_and_squares_are_not, available_devices(), device) {
  TestNet test(parse_net(input("x", {1, 1, 1, 1}) + R"(
      layer { name: "conv" type: "Convolution" bottom: "x" top: "y" convolution_param {
          num_output: 1 kernel_size: 1 bias_term: false weight_filler { value: 1 } } }
      layer { name: "square" type: "Reduction" bottom: "y" top: "z"
          reduction_param { operation: SUMSQ } })"),
               make_context(device), {}, Precision::Fp16);
  expect_close(test.forward({{"x", Tensor({1, 1, 1, 1}, 300.1F)}}).at("z").values, {90000}, 0);
}

BOOST_AUTO_TEST_CASE(an_image_gets_channels_in_the_eights_that_tensor_cores_take) {
  for (const Precision precision : {Precision::Fp32, Precision::Bf16}) {
    TestNet test = narrow_net({solo(), std::make_unique<TensorCoreCpu>()}, precision);
    narrow_results(test);
    const auto expected =
        precision == Precision::Fp32 ? std::set<Index>{3, 6} : std::set<Index>{6, 8, 16};
    BOOST_TEST(dynamic_cast<TensorCoreCpu&>(*test.context.device).channels == expected);
  }
}

BOOST_DATA_TEST_CASE(deepening_a_convolution_changes_no_result, available_devices(), device) {
  const int most_axes = device == "cpu" ? 3 : 2;  // Some versions of cuDNN are refused for 3.
  for (int seed = 0; seed < 30; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const Tensors expected = random_convolution(seed, most_axes, make_context("cpu"));
    BOOST_TEST((expected.contains("d x") && expected.contains("d y 0")));
    Context context =
        device == "cpu" ? Context{solo(), std::make_unique<TensorCoreCpu>()} : make_context(device);
    for (const auto& [name, values] : random_convolution(seed, most_axes, std::move(context)))
      expect_close(values, expected.at(name), 2e-3, name);
  }
}

// 1 + 2^-8 lies between two numbers of BF16.
BOOST_DATA_TEST_CASE(the_weight_gradient_of_a_matrix_product_keeps_32_bits, available_devices(),
                     device) {
  TestNet test(parse_net(input("x", {2, 1}) + R"(
      layer { name: "y" type: "InnerProduct" bottom: "x" top: "y"
          inner_product_param { num_output: 1 bias_term: false } })"),
               make_context(device), {}, Precision::Bf16);
  Tensor x({2, 1}, 1);
  x.values[1] = 0x1p-8F;
  expect_close(test.backward({{"x", x}}, {{"y", Tensor({2, 1}, 1)}}).at("d y 0").values,
               {1 + 0x1p-8F}, 0);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
