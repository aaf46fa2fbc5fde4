#include <regex>

#include "graph/ops/batch_norm.h"
#include "graph/ops/product.h"
#include "graph/passes/passes.h"
#include "support/expect.h"
#include "support/nets.h"

namespace lockstep::test {
namespace {

std::string conv_norm(const std::string& name, const std::string& bottom, int kernel) {
  return fmt::format(R"(
    layer {{ name: "{0}" type: "Convolution" bottom: "{1}" top: "{0}" convolution_param {{
             num_output: 5 kernel_size: {2} pad: {3} weight_filler {{ type: "msra" }} }} }}
    layer {{ name: "{0}_norm" type: "BatchNorm" bottom: "{0}" top: "{0}" }}
    layer {{ name: "{0}_scale" type: "Scale" bottom: "{0}" top: "{0}" scale_param {{
             filler {{ type: "gaussian" }} bias_term: true bias_filler {{ type: "gaussian" }} }} }})",
                     name, bottom, kernel, kernel / 2);
}

std::string residual_net() {
  return R"(layer { name: "data" type: "DummyData" top: ["data", "label"] dummy_data_param {
                    shape { dim: [4, 3, 6, 6] } data_filler { type: "gaussian" }
                    shape { dim: [4] } data_filler { type: "uniform" max: 3 } } })" +
         conv_norm("a", "data", 3) + R"(layer { type: "ReLU" bottom: "a" top: "a" })" +
         conv_norm("b", "a", 3) + conv_norm("shortcut", "a", 1) + R"(
    layer { name: "sum" type: "Eltwise" bottom: ["shortcut", "b"] top: "sum" }
    layer { type: "ReLU" bottom: "sum" top: "sum" }
    layer { name: "join" type: "Concat" bottom: ["sum", "a", "data"] top: "join" }
    layer { type: "Dropout" bottom: "join" top: "join" }
    layer { name: "fc" type: "InnerProduct" bottom: "join" top: "fc"
            inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
    layer { name: "loss" type: "SoftmaxWithLoss" bottom: ["fc", "label"] top: "loss" })";
}

// Its norms have statistics that stay as they are, and learned scales.
std::string frozen_net() {
  return std::regex_replace(residual_net(), std::regex("type: \"BatchNorm\""),
                            R"($& batch_norm_param { use_global_stats: true }
      blobs { shape { dim: 5 } data: [1, -2, 3, 0, 1] } blobs { shape { dim: 5 } data: [1, 2, 3, 4, 5] }
      blobs { shape { dim: 1 } data: 2 })");
}

// Only the gradient of its ReLU needs that one's result.
std::string pooled_net() {
  return input("data", {4, 3, 16, 16}) + R"(
    layer { name: "a" type: "Convolution" bottom: "data" top: "a" convolution_param { num_output: 24
            kernel_size: 1 weight_filler { type: "msra" } bias_filler { type: "gaussian" } } }
    layer { type: "ReLU" bottom: "a" top: "a" }
    layer { type: "Pooling" bottom: "a" top: "b" pooling_param { pool: AVE kernel_size: 4 stride: 4 } }
    layer { type: "Tile" bottom: "b" top: "c" tile_param { tiles: 16 } }
    layer { type: "Reduction" bottom: "c" top: "loss" loss_weight: 0.01 reduction_param { operation: SUMSQ } })";
}

template <class Kind>
Index count_ops(const CompiledNet& program) {
  return std::ranges::count_if(program.forward().graph.nodes,
                               [](const Node& node) { return node.as<Kind>() != nullptr; });
}

Value samples(Graph& graph, const Shape& shape) {
  return graph.declare(
      {.shape = shape, .storage = Storage::Persistent, .placement = Placement::Sharded});
}

std::shared_ptr<CompiledNet> backward_program(TestNet& test) {
  return test.net.compile({.mode = Mode::Backward});
}

}  // namespace

BOOST_AUTO_TEST_SUITE(passes)

BOOST_DATA_TEST_CASE(no_optimising_pass_changes_the_results, available_devices(), device) {
  const auto run = [&](int on) {
    const NetSetup setup{.compile = {.fuse = (on & 1) != 0,
                                     .propagate_layouts = (on & 2) != 0,
                                     .reuse_memory = (on & 4) != 0}};
    return TestNet(residual_net(), device, setup).backward();
  };
  const Tensors expected = run(0);
  for (int on = 1; on < 8; ++on) {
    for (const auto& [name, values] : run(on)) expect_close(values, expected.at(name), 1e-5, name);
  }
}

BOOST_AUTO_TEST_CASE(each_optimising_pass_saves_something) {
  TestNet all(residual_net(), "cpu");
  TestNet unfused(residual_net(), "cpu", {.compile = {.fuse = false}});
  TestNet plain(residual_net(), "cpu", {.compile = {.propagate_layouts = false}});
  TestNet roomy(residual_net(), "cpu", {.compile = {.reuse_memory = false}});
  const auto steps = [](TestNet& test) { return backward_program(test)->program().steps().size(); };
  BOOST_TEST(steps(all) + 20 < steps(unfused));
  BOOST_TEST(steps(all) < steps(plain));
  BOOST_TEST(activation_bytes(backward_program(all)->compiled()) <
             activation_bytes(backward_program(roomy)->compiled()) * 2 / 3);
}

BOOST_DATA_TEST_CASE(a_kept_blob_survives_fusion_and_reuse, available_devices(), device) {
  const auto kept = [&](const NetSetup& setup) {
    TestNet test(residual_net(), device, setup);
    const int top = test.top("b");
    const auto program =
        test.runner.run({.mode = Mode::Backward, .kept = {top}, .kept_gradients = {top}}).program;
    return std::pair(test.read(*program, "b"),
                     program->gradient(top).download(test.net.executor()));
  };
  const auto [blob, gradient] = kept({});
  const auto [plain_blob, plain_gradient] =
      kept({.compile = {.fuse = false, .reuse_memory = false}});
  expect_close(blob, plain_blob, 1e-5);
  expect_close(gradient, plain_gradient, 1e-5);
  BOOST_TEST(std::ranges::min(blob.values) < 0);
}

BOOST_DATA_TEST_CASE(frozen_norms_fold_into_their_convolutions, available_devices(), device) {
  TestNet folded(frozen_net(), device);
  const Tensors expected = TestNet(frozen_net(), device, {.compile = {.fuse = false}}).backward();
  for (const auto& [name, values] : folded.backward())
    expect_close(values, expected.at(name), 1e-5, name);
  BOOST_TEST(count_ops<NormalizeOp>(*backward_program(folded)) == 0);
  BOOST_TEST(count_ops<FusedProductOp>(*backward_program(folded)) == 4);
}

BOOST_DATA_TEST_CASE(a_relu_keeps_a_bit_for_each_element, available_devices(), device) {
  const Tensors inputs{{"data", spread_values({4, 3, 16, 16}, 1)}};
  TestNet masked(pooled_net(), device);
  const Tensors expected =
      TestNet(pooled_net(), device, {.compile = {.fuse = false}}).backward(inputs);
  for (const auto& [name, values] : masked.backward(inputs))
    expect_close(values, expected.at(name), 1e-5, name);

  const auto program = backward_program(masked);
  const Graph& graph = program->forward().graph;
  const ValueId result = program->forward().blobs.at("a").value.id();
  int masks = 0;
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.origin.backward ? node.inputs : std::vector<ValueId>()) {
      BOOST_TEST(input != result);
      masks += graph[input].bytes() == graph[result].shape.count() / 8 ? 1 : 0;
    }
  }
  BOOST_TEST(masks == 1);
}

BOOST_AUTO_TEST_CASE(every_output_but_positions_keeps_16_bits) {
  Graph graph;
  const Value y = convolution(samples(graph, {2, 3, 4, 4}), samples(graph, {6, 3, 1, 1}),
                              {{1, 1}, {1, 1}, {0, 0}});
  const Values parts = split(y, 1, {1, 2, 3});
  const Maxima maxima = max_pool(y, {{2, 2}, {2, 2}, {0, 0}}, Rounding::Down);
  choose_precision(graph, DataType::BFloat16, ProductArrays::Half);
  for (const Value part : parts) BOOST_TEST(is_half(info(part).type));
  BOOST_TEST(is_half(info(maxima.values).type));
  BOOST_TEST(!is_half(info(maxima.positions).type));
}

BOOST_AUTO_TEST_CASE(a_value_and_its_reshapes_share_one_narrowed_copy) {
  Graph graph;
  const Value x = tanh(samples(graph, {4, 6}));
  for (const Shape& shape : {Shape{8, 3}, Shape{4, 6}, Shape{2, 12}})
    keep(matmul(reshape(x, shape), reshape(x, shape), {.right = true}));
  choose_precision(graph, DataType::BFloat16, ProductArrays::Half);
  const auto is_narrowed_copy = [&](const Node& node) {
    return !node.op->is_view() && node.outputs.size() == 1 &&
           graph[node.outputs[0]].bytes() == 2 * x.shape().count();
  };
  BOOST_TEST(std::ranges::count_if(graph.nodes, is_narrowed_copy) == 1);
}

BOOST_AUTO_TEST_CASE(only_a_product_of_many_rows_gets_a_wide_copy_of_its_weights) {
  for (const Index rows : {6, 7}) {
    Graph graph;
    const Value weights =
        graph.declare({.shape = {5, 3}, .type = DataType::BFloat16, .storage = Storage::External});
    keep(matmul(samples(graph, {2, rows, 5}), weights));
    widen_weights(graph, [](DataType /*half*/, Index all_rows) { return all_rows <= 12; });
    const Node& product = *std::ranges::find_if(graph.nodes, &Node::as<ProductOp>);
    BOOST_TEST((product.inputs[1] == weights.id()) == (rows == 6));
  }
}

BOOST_AUTO_TEST_CASE(a_chain_of_any_length_is_recomputed) {
  constexpr int kLinks = 100000;
  Graph graph;
  const Value x = graph.declare({.storage = Storage::Persistent});
  Value y = x;
  for (int i = 0; i < kLinks; ++i) y = relu(y);
  // Beside these, the whole chain is so small that it falls into one segment.
  y = broadcast(y, {Index{100} * kLinks});
  for (int i = 0; i < 30; ++i) y = tanh(y);
  differentiate(graph, {{y, y}}, {{x, graph.declare({.storage = Storage::Persistent})}});
  const std::size_t before = graph.nodes.size();
  recompute(graph);
  BOOST_TEST(graph.nodes.size() > before + kLinks);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
