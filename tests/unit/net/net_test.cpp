#include "compiler/summary.h"
#include "formats/caffe/snapshot_files.h"
#include "net/weights.h"
#include "support/expect.h"
#include "support/files.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

std::string product_layer(const std::string& name, const std::string& bottom, int outputs,
                          const std::string& more = "") {
  return fmt::format(
      "layer {{ name: '{0}' type: 'InnerProduct' bottom: '{1}' top: '{0}' {3} inner_product_param "
      "{{"
      " num_output: {2} bias_term: false weight_filler {{ type: 'gaussian' }} }} }}\n",
      name, bottom, outputs, more);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(net)

BOOST_DATA_TEST_CASE(a_shared_parameter_gets_the_gradients_of_all_its_users, available_devices(),
                     device) {
  const std::string convolution =
      "layer { name: 'a' type: 'Convolution' bottom: 'x' top: 'a' param { name: 'w' } "
      "convolution_param"
      " { num_output: 2 kernel_size: 2 weight_filler { type: 'gaussian' std: 0.5 } } }";
  expect_true_gradients(
      input("x", {2, 2, 3, 3}) + convolution +
          product_layer("b", "a", 2, "param { name: 'w' share_mode: PERMISSIVE }"),
      device);
}

BOOST_AUTO_TEST_CASE(shared_parameters_must_agree) {
  const std::string first =
      input("x", {2, 3}) + product_layer("a", "x", 3, "param { name: 'w' lr_mult: 1 }");
  expect_error([&] { TestNet(first + product_layer("b", "a", 4, "param { name: 'w' }"), "cpu"); },
               {"\"w\" is 3x3", "4x3"});
  expect_error(
      [&] { TestNet(first + product_layer("b", "a", 3, "param { name: 'w' lr_mult: 2 }"), "cpu"); },
      {"lr_mult"});
}

BOOST_DATA_TEST_CASE(propagate_down_stops_a_gradient, available_devices(), device) {
  TestNet test(input("x", {2, 3}) + product_layer("a", "x", 3) +
                   product_layer("b", "a", 3, "propagate_down: false loss_weight: 1"),
               device);
  Tensors results = test.backward({{"x", spread_values({2, 3}, 1)}});
  expect_close(results["d a 0"], Tensor({3, 3}), 0);
  BOOST_TEST(distance(results["d b 0"].values, Tensor({3, 3}).values) > 0.01);
}

BOOST_DATA_TEST_CASE(programs_follow_the_shapes_of_the_inputs, available_devices(), device) {
  TestNet test(input("x", {2, 3}) + "layer { type: 'ReLU' bottom: 'x' top: 'y' }", device);
  for (Index samples = 0; samples < 12; ++samples) {
    expect_close(test.forward({{"x", Tensor({samples, 3}, 2)}})["y"], Tensor({samples, 3}, 2), 0);
  }
  BOOST_TEST(test.net.compile({}) == test.net.compile({}));
}

BOOST_DATA_TEST_CASE(a_label_out_of_range_is_named, available_devices(), device) {
  TestNet test(input("x", {2, 3}) + input("label", {2}) +
                   "layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: ['x', 'label'] }",
               device);
  for (const float label : {3.0F, -1.0F, NAN}) {
    expect_error(
        [&] {
          test.forward({{"label", Tensor({2}, {0, label})}});
        },
        {"net.prototxt:3: layer \"loss\"", fmt::format("label {},", label), "0 to 2"});
  }
  test.forward({{"label", Tensor({2}, {0, 2})}});
  expect_close({test.loss}, {std::log(3.0F)}, 1e-6);
}

BOOST_AUTO_TEST_CASE(a_top_is_written_once_unless_in_place) {
  expect_error([] { TestNet(input("x", {2}) + input("x", {2}), "cpu"); },
               {"net.prototxt:2", "Rename"});
}

BOOST_FIXTURE_TEST_CASE(weights_load_by_name_or_not_at_all, Scratch) {
  const std::string start = input("x", {2, 3}) + product_layer("a", "x", 3);
  TestNet saved(start + product_layer("b", "a", 4), "cpu", {.net = {.key = {1}}});
  save_weights("saved", saved.net);
  const auto first_blob = [](TestNet& test) {
    return test.net.parameters().read({0, {3, 3}}).values;
  };

  TestNet renamed(start + product_layer("c", "a", 5), "cpu");
  const LoadedLayers layers = load_weights("saved", {&renamed.net});
  BOOST_TEST(first_blob(renamed) == first_blob(saved));
  BOOST_TEST(layers.missing == std::vector<std::string>{"c"});
  BOOST_TEST(layers.unused == std::vector<std::string>{"b"});

  TestNet resized(start + product_layer("b", "a", 5), "cpu");
  expect_error([&] { load_weights("saved", {&resized.net}); },
               {"layer \"b\"", "4x3", "5x3", "Rename"});
  BOOST_TEST(first_blob(resized) != first_blob(saved));
}

BOOST_AUTO_TEST_CASE(running_statistics_are_not_counted_as_parameters) {
  const TestNet test(input("x", {2, 3}) + product_layer("a", "x", 4) +
                         "layer { name: 'b' type: 'BN' bottom: 'a' top: 'b' }",
                     "cpu");
  const std::vector<std::string> lines = summary_lines(test.net.info());
  BOOST_TEST(lines.at(3).ends_with(" 8"));
  BOOST_TEST(lines.at(4) == "Parameters: 20");
  BOOST_TEST(lines.at(5) == "Running statistics: 8");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
