#include "support/expect.h"
#include "support/nets.h"
#include "support/small_device.h"

namespace lockstep::test {
namespace {

std::string matrix_layer(const std::string& name, const std::string& bottom, Index outputs,
                         const std::string& param = "") {
  return fmt::format(
      "layer {{ name: '{0}' type: 'InnerProduct' bottom: '{1}' top: '{0}' param {{ {3} }} "
      "inner_product_param {{ num_output: {2} bias_term: false weight_filler {{ type: 'xavier' }} "
      "}} }}\n",
      name, bottom, outputs, param);
}

// A body of 128 x 64 weights, and a head of 2 x 128.
std::string body_and_head(const std::string& body_param) {
  return input("x", {4, 64}) + matrix_layer("body", "x", 128, body_param) +
         matrix_layer("head", "body", 2);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(parameter_store)

BOOST_AUTO_TEST_CASE(a_net_is_planned_without_memory_for_its_weights) {
  const Context context(solo(), std::make_unique<SmallDevice>());
  Net net(parse_net(input("x", {1, 100000}) + matrix_layer("wide", "x", 100000)), context);
  BOOST_TEST(net.parameters().weight_bytes() == Index{40'000'000'000});
  BOOST_TEST(net.parameters().gradient_bytes() == Index{40'000'000'000});
  BOOST_TEST(activation_bytes(net.plan({.mode = Mode::Backward})) < 4 << 20);
  expect_error([&] { net.allocate(); }, {"layer \"wide\"", "largest"});
}

BOOST_DATA_TEST_CASE(a_frozen_matrix_has_one_copy_and_gives_the_same_results, available_devices(),
                     device) {
  const auto make = [&](const std::string& param) {
    return TestNet(parse_net(body_and_head(param)), make_context(device), {}, Precision::Bf16);
  };
  TestNet trained = make("");
  TestNet frozen = make("lr_mult: 0");
  const ParameterStore& store = frozen.net.parameters();
  const bool has_half_copies = !trained.context.device->supports_mixed_types(DataType::BFloat16);
  const Index trained_bytes = has_half_copies ? 4 + 2 : 4;
  BOOST_TEST(trained.net.parameters().weight_bytes() == trained_bytes * (128 * 64 + 2 * 128));
  BOOST_TEST(store.weight_bytes() == 2 * 128 * 64 + trained_bytes * 2 * 128);
  BOOST_TEST(store.gradient_bytes() == 4 * 2 * 128);

  const Tensors inputs{{"x", spread_values({4, 64}, 1)}};
  const Tensors seeds{{"head", spread_values({4, 2}, 2)}};
  Tensors expected = trained.backward(inputs, seeds);
  Tensors actual = frozen.backward(inputs, seeds);
  for (const char* name : {"head", "d head 0", "d x"})
    expect_close(actual[name], expected[name], 0);

  // BF16 has 8 significant bits.
  const Tensor exact = trained.net.parameters().read(store.of_layer(1)[0]);
  const Tensor rounded = store.read(store.of_layer(1)[0]);
  for (std::size_t i = 0; i < exact.values.size(); ++i)
    BOOST_REQUIRE(std::abs(rounded.values[i] - exact.values[i]) <= std::abs(exact.values[i]) / 256);
}

BOOST_DATA_TEST_CASE(a_frozen_convolution_is_rounded_only_after_a_norm_is_folded_into_it,
                     available_devices(), device) {
  const auto output = [&](int lr_mult) {
    const std::string layers = fmt::format(
        R"(layer {{ name: "conv" type: "Convolution" bottom: "x" top: "y" param {{ lr_mult: {} }}
             convolution_param {{ num_output: 4 kernel_size: 3 weight_filler {{ type: "xavier" }} }} }}
           layer {{ name: "norm" type: "BatchNorm" bottom: "y" top: "y"
             batch_norm_param {{ use_global_stats: true }}
             blobs {{ shape {{ dim: 4 }} data: [0, 0, 0, 0] }}
             blobs {{ shape {{ dim: 4 }} data: [0.7, 1.3, 2, 3] }}
             blobs {{ shape {{ dim: 1 }} data: 1 }} }})",
        lr_mult);
    TestNet test(parse_net(input("x", {2, 8, 5, 5}) + layers), make_context(device), {},
                 Precision::Bf16);
    return test.forward({{"x", spread_values({2, 8, 5, 5}, 1)}})["y"];
  };
  expect_close(output(0), output(1), 0);
}

BOOST_AUTO_TEST_CASE(a_frozen_table_that_no_product_reads_keeps_its_32_bits) {
  TestNet test(parse_net("layer { name: 'ids' type: 'Parameter' top: 'ids' param { lr_mult: 0 } "
                         "parameter_param { shape { dim: [2, 2] } } }"),
               make_context("cpu"), {}, Precision::Bf16);
  const Tensor ids({2, 2}, {257, 1025, 50001, 3});
  test.net.parameters().write(test.net.parameters().of_layer(0)[0], ids);
  expect_close(test.forward()["ids"], ids, 0);
}

BOOST_DATA_TEST_CASE(shared_weights_take_no_memory_and_follow_their_owner, available_devices(),
                     device) {
  TestNet owner(input("x", {1, 64}) + matrix_layer("body", "x", 128), device);
  Net sharer(parse_net(body_and_head("")), owner.context, {}, &owner.net);
  sharer.initialize();
  BOOST_TEST(sharer.parameters().weight_bytes() == 4 * 2 * 128);
  BOOST_TEST(sharer.parameters().gradient_bytes() == 4 * 2 * 128);

  const Tensor values = spread_values({128, 64}, 3);
  owner.net.parameters().write(owner.net.parameters().of_layer(1)[0], values);
  expect_close(sharer.parameters().read(sharer.parameters().of_layer(1)[0]), values, 0);
}

BOOST_AUTO_TEST_CASE(weights_are_shared_only_between_equal_layers) {
  const std::string start = input("x", {1, 8});
  TestNet owner(start + matrix_layer("a", "x", 8) + matrix_layer("b", "a", 8), "cpu");
  const auto share = [&](const std::string& text) {
    const Net net(parse_net(start + text), owner.context, {}, &owner.net);
  };
  expect_error([&] { share(matrix_layer("a", "x", 4)); }, {"layer \"a\"", "4x8", "8x8"});
  expect_error(
      [&] {
        share(matrix_layer("a", "x", 8, "name: 'w'") + matrix_layer("b", "a", 8, "name: 'w'"));
      },
      {"layer \"b\"", "same param names"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
