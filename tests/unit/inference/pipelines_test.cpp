#include "compiler/deploy_net.h"
#include "io/file.h"
#include "lockstep/pipeline.h"
#include "support/expect.h"
#include "unit/inference/served_nets.h"

namespace lockstep::test {
namespace {

// Inner products with these widths after the first.
std::string chain_of(const std::vector<int>& widths) {
  std::string text = input("x0", {1, widths[0]});
  for (std::size_t i = 1; i < widths.size(); ++i) {
    text += fmt::format(
        "layer {{ name: 'x{0}' type: 'InnerProduct' bottom: 'x{1}' top: 'x{0}' "
        "inner_product_param {{ num_output: {2} bias_term: false }} }}\n",
        i, i - 1, widths[i]);
  }
  return text;
}

std::string starts_of(const std::vector<Stage>& stages) {
  std::string names;
  for (const Stage& stage : stages) names += stage.layers.front().description.config.name() + ' ';
  return names;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(inference)

BOOST_DATA_TEST_CASE(a_cut_at_any_layer_equals_the_whole_net, available_devices(), device) {
  for (const bool has_images : {true, false}) {
    TestModel net(has_images ? served_convolutions() : served_transformer());
    const Tensors inputs = has_images ? served_images(5, 9) : served_tokens(5, 6);
    for (const LayerDescription& layer :
         std::span(net.reference.net.description().layers).subspan(2)) {
      BOOST_TEST_INFO_SCOPE(layer.config.name());
      Pipeline pipeline(
          load_served({open_device(device), open_device(device)}, {layer.config.name()}));
      expect_same_blobs(pipeline.run(inputs, 2), net.expected(inputs), 1e-5);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_stage_does_not_inherit_the_storage_of_training) {
  const std::string text =
      input("x", {1, 4}) +
      "layer { name: 'y' type: 'InnerProduct' bottom: 'x' top: 'y' "
      "param { lr_mult: 0 storage: BF16 } inner_product_param { num_output: 3 } }";
  const InferencePlan plan = plan_inference(parse_net(text, proto::TEST), {});
  BOOST_TEST(!describe_stage(plan, whole_of(plan)).layers.back().config.param(0).has_storage());
}

BOOST_AUTO_TEST_CASE(each_stage_holds_its_own_weights_and_passes_on_the_rest) {
  TestModel net(served_convolutions());
  Pipeline pipeline("net.prototxt", "net.caffemodel",
                    {.devices = {on_cpu(), on_cpu(), on_cpu()},
                     .cuts = {"c", "sum"},
                     .outputs = {"prob", "b_norm"}});
  Index bytes = 0;
  for (const Model& stage : pipeline.stages()) bytes += stage.weight_bytes();
  BOOST_TEST(bytes == Model("net.prototxt", "net.caffemodel").weight_bytes());
  BOOST_TEST((pipeline.stages()[1].inputs().contains("a") &&
              pipeline.stages()[1].outputs().contains("a")));

  net.reference.kept = {"b_norm"};
  expect_same_blobs(pipeline.run(served_images(4, 11)), net.expected(served_images(4, 11)), 1e-5);
}

BOOST_AUTO_TEST_CASE(tied_weights_are_those_of_their_last_layer_on_every_stage) {
  const Scratch scratch;
  const auto tied = [](const std::string& name, const std::string& bottom,
                       const std::string& blobs) {
    return fmt::format(
        "layer {{ name: '{0}' type: 'Scale' bottom: '{1}' top: '{0}' param {{ name: 'tied' }} {2} "
        "}}",
        name, bottom, blobs);
  };
  for (const std::string first : {"", "blobs { shape { dim: 1 } data: 2 }"}) {
    write_file("net.prototxt", input("x", {1, 1}) + tied("a", "x", first) +
                                   tied("b", "a", "blobs { shape { dim: 1 } data: 3 }"));
    Pipeline pipeline("net.prototxt", "", {.devices = {on_cpu(), on_cpu()}});
    expect_close(pipeline.run({{"x", Tensor({1, 1}, 1)}})["b"].values, {9}, 0);
  }
}

BOOST_AUTO_TEST_CASE(outputs_without_a_row_for_each_sample_are_not_joined) {
  const Scratch scratch;
  write_file("net.prototxt", input("x", {1, 2}) +
                                 "layer { type: 'MatMul' bottom: ['x', 'x'] top: 'y' matmul_param "
                                 "{ transpose_left: true } }");
  Pipeline pipeline("net.prototxt", "", {.devices = {on_cpu()}});
  expect_close(pipeline.run({{"x", Tensor({3, 2}, 1)}}, 3)["y"], Tensor({2, 2}, 3), 0);
  expect_error([&] { pipeline.run({{"x", Tensor({3, 2})}}); }, {"\"y\"", "no row for each sample"});
}

BOOST_AUTO_TEST_CASE(cuts_balance_the_work_within_the_memory) {
  const auto cut = [](const std::string& text, int count, Index most_weights = Shape::kMaxCount) {
    const InferencePlan plan = plan_inference(parse_net(text, proto::TEST), {});
    return starts_of(choose_stages(plan, count, {}, most_weights));
  };
  BOOST_TEST(cut(chain_of({900, 900, 900, 900, 900, 900, 900}), 3) == "x1 x3 x5 ");
  BOOST_TEST(cut(chain_of({9000, 900, 900, 900, 900}), 2) == "x1 x2 ");

  // The convolution has nearly all of the work, and nearly none of the weights.
  const std::string lopsided = input("data", {1, 16, 200, 200}) + R"(
    layer { name: "c" type: "Convolution" bottom: "data" top: "c" convolution_param { num_output: 100 kernel_size: 3 } }
    layer { name: "p" type: "Pooling" bottom: "c" top: "p" pooling_param { global_pooling: true } }
    layer { name: "f" type: "InnerProduct" bottom: "p" top: "f" inner_product_param { num_output: 1000 } }
    layer { name: "g" type: "InnerProduct" bottom: "f" top: "g" inner_product_param { num_output: 100 } })";
  BOOST_TEST(cut(lopsided, 2) == "c f ");
  BOOST_TEST(cut(lopsided, 2, 150'000) == "c g ");
  expect_error([&] { cut(lopsided, 2, 50'000); }, {"do not fit 2 devices"});
  expect_error([&] { cut(lopsided, 5); }, {"4 layers", "5 stages"});
}

BOOST_AUTO_TEST_CASE(cuts_that_make_no_stages_are_explained) {
  const TestModel net(served_convolutions());
  const auto cut = [](const std::vector<std::string>& cuts) {
    Pipeline("net.prototxt", "net.caffemodel",
             {.devices = {on_cpu(), on_cpu(), on_cpu()}, .cuts = cuts});
  };
  expect_error([&] { cut({"c", "poool"}); }, {"no layer \"poool\"", "pool"});
  expect_error([&] { cut({"d", "c"}); }, {"\"c\" leaves a stage without layers"});
  expect_error([&] { cut({"c"}); }, {"3 stages needs 2 cuts"});
}

BOOST_AUTO_TEST_CASE(results_keep_their_order_and_a_stages_failure_reaches_the_caller) {
  TestModel net(served_convolutions());
  WatchedCpu first, second;
  Pipeline pipeline(load_served({first.open(), second.open()}, {"c"}));
  std::vector<std::future<Tensors>> results;
  for (int i = 0; i < 12; ++i)
    results.push_back(pipeline.submit(i == 5 ? Tensors() : served_images(1 + i % 2, 9, i)));
  results.back().wait();
  for (int i = 0; i < 12; ++i) {
    BOOST_TEST((results[i].wait_for(std::chrono::seconds(0)) == std::future_status::ready));
    if (i != 5)
      expect_same_blobs(results[i].get(), net.expected(served_images(1 + i % 2, 9, i)), 1e-5);
  }
  expect_error([&] { results[5].get(); }, {"stage 1", "is missing"});

  second.is_broken = true;
  expect_error([&] { pipeline.run(served_images(9, 13)); }, {"stage 2", "fallen off the bus"});
  second.is_broken = false;
  expect_same_blobs(pipeline.run(served_images(9, 14)), net.expected(served_images(9, 14)), 1e-5);
}

BOOST_AUTO_TEST_CASE(stages_follow_their_rules) {
  const Scratch scratch;
  write_file("net.prototxt", chain_of({64, 64, 64, 64, 64, 64, 64}));
  const InferencePlan plan = plan_inference(read_test_net("net.prototxt"), {});
  const auto starts = [&](int count, const StageRules& rules) {
    return starts_of(choose_stages(plan, count, {}, 1 << 20, rules));
  };
  BOOST_TEST(starts(2, {}) == "x1 x4 ");
  BOOST_TEST(starts(2, {.bytes = {10, 10, 10, 0, 0, 0}}) == "x1 x3 ");
  BOOST_TEST(starts(2, {.inner_blobs = {"x2", "x3"}}) == "x1 x5 ");
  expect_error([&] { starts(5, {.inner_blobs = {"x2", "x3"}}); }, {"4 separate parts", "5 stages"});
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
