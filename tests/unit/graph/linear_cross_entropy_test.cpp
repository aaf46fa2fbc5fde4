#include "graph/ops/linear_cross_entropy.h"

#include <cmath>

#include "io/file.h"
#include "support/expect.h"
#include "support/language_model.h"
#include "support/nets.h"
#include "support/training.h"

namespace lockstep::test {
namespace {

constexpr Index kVocabulary = LanguageModel::kClasses;

std::vector<Node> sweeps_of(const Graph& graph) {
  std::vector<Node> sweeps;
  std::ranges::copy_if(graph.nodes, std::back_inserter(sweeps),
                       [](const Node& node) { return node.as<LinearCrossEntropyOp>() != nullptr; });
  return sweeps;
}

void expect_same_as_unfused(const LanguageModel& model, const std::string& device, int sweeps,
                            Precision precision = Precision::Fp32, double tolerance = 1e-5) {
  BOOST_TEST_INFO_SCOPE(model.text());
  TestNet fused(parse_net(model.text()), make_context(device), {}, precision);
  TestNet unfused(parse_net(model.text()), make_context(device), {.compile = {.fuse = false}},
                  precision);
  const auto program = fused.net.compile({.mode = Mode::Backward});
  BOOST_TEST(std::ssize(sweeps_of(program->forward().graph)) == sweeps);
  const Tensors expected = unfused.backward();
  const Tensors actual = fused.backward();
  expect_same_gradients(actual, expected, tolerance);
  expect_close(actual.at("loss"), expected.at("loss"), tolerance, "the loss of a backward pass");
  expect_close(fused.forward().at("loss"), expected.at("loss"), tolerance, "the loss");
  expect_close({fused.loss}, {unfused.loss}, tolerance, "the objective");
}

std::string head_net(Index positions) {
  return input("x", {positions, 8}) + input("labels", {positions}) + R"(
    layer { name: "head" type: "InnerProduct" bottom: "x" top: "logits"
            inner_product_param { num_output: 2051 } }
    layer { name: "loss" type: "SoftmaxWithLoss" bottom: ["logits", "labels"] top: "loss"
            loss_param { ignore_label: -1 } })";
}

// The mean loss of a head and its gradients, in doubles. Weights are classes x features.
Tensors head_by_formula(const Tensor& x, const Tensor& weights, const Tensor& bias,
                        const Tensor& labels) {
  const Index rows = x.shape[0], features = x.shape[1];
  const auto valid = static_cast<double>(rows - std::ranges::count(labels.values, -1));
  Tensor loss(Shape{}), dx(x.shape), dw(weights.shape), db(bias.shape);
  for (Index row = 0; row < rows; ++row) {
    const auto label = static_cast<Index>(labels.values[row]);
    if (label < 0) continue;
    std::vector<double> logits(bias.values.begin(), bias.values.end());
    for (Index i = 0; i < kVocabulary * features; ++i)
      logits[i / features] += 1.0 * weights.values[i] * x.values[row * features + i % features];
    const double largest = std::ranges::max(logits);
    double total = 0;
    for (const double logit : logits) total += std::exp(logit - largest);
    loss.values[0] += static_cast<float>((largest + std::log(total) - logits[label]) / valid);
    for (Index c = 0; c < kVocabulary; ++c) {
      const auto slope = static_cast<float>(
          (std::exp(logits[c] - largest) / total - (c == label ? 1 : 0)) / valid);
      db.values[c] += slope;
      for (Index k = 0; k < features; ++k) {
        dx.values[row * features + k] += slope * weights.values[c * features + k];
        dw.values[c * features + k] += slope * x.values[row * features + k];
      }
    }
  }
  return {{"loss", loss}, {"d x", dx}, {"d head 0", dw}, {"d head 1", db}};
}

}  // namespace

BOOST_AUTO_TEST_SUITE(linear_cross_entropy)

// 130 rows are two unequal chunks, and enough for a GPU to pad the classes. All logits lie far from
// the padding's 0, and every fourth class is masked, which takes whole parts of a row.
BOOST_DATA_TEST_CASE(it_gives_the_loss_and_the_gradients_of_the_formula, available_devices(),
                     device) {
  constexpr Index kPositions = 130;
  const Tensor x = spread_values({kPositions, 8}, 1);
  Tensor weights = spread_values({kVocabulary, 8}, 2);
  for (float& weight : weights.values) weight *= 4;
  Tensor labels(Shape{kPositions});
  for (Index i = 0; i < kPositions; ++i)
    labels.values[i] = static_cast<float>(i % 5 == 4 ? -1 : kVocabulary - 1 - i * 12);

  for (const auto& [precision, offset, tolerance] :
       {std::tuple{Precision::Fp32, 150.0F, 5e-5}, {Precision::Tf32, -150, 2e-3}}) {
    Tensor bias = spread_values({kVocabulary}, 3);
    for (Index c = 0; c < kVocabulary; ++c) bias.values[c] += c % 4 == 1 ? -INFINITY : offset;
    TestNet test(parse_net(head_net(kPositions)), make_context(device), {}, precision);
    ParameterStore& parameters = test.net.parameters();
    parameters.write(parameters.of_layer(2)[0], weights);
    parameters.write(parameters.of_layer(2)[1], bias);
    const Tensors expected = head_by_formula(x, weights, bias, labels);
    Tensors actual = test.backward({{"x", x}, {"labels", labels}});
    actual.erase("d labels");
    expect_close(actual.at("loss"), expected.at("loss"), tolerance, "the loss");
    expect_same_gradients(actual, expected, tolerance);

    const auto program = test.net.compile({.mode = Mode::Backward});
    const Graph& graph = program->forward().graph;
    const ValueId logits = sweeps_of(graph).at(0).outputs[LinearCrossEntropyOp::kLogits];
    const bool pads = device == "gpu" && precision == Precision::Tf32;
    BOOST_TEST(graph[logits].shape[1] == (pads ? 2112 : kVocabulary));
  }
}

// As a rank's part of a short batch may be.
BOOST_DATA_TEST_CASE(an_empty_batch_gives_gradients_of_zero, available_devices(), device) {
  TestNet test(parse_net(head_net(4)), make_context(device));
  test.backward({{"x", spread_values({4, 8}, 1)}, {"labels", Tensor(Shape{4})}});
  const Tensors empty = test.backward({{"x", Tensor(Shape{0, 8})}, {"labels", Tensor(Shape{0})}});
  expect_close(empty.at("d head 0"), Tensor(Shape{kVocabulary, 8}), 0);
  expect_close(empty.at("d head 1"), Tensor(Shape{kVocabulary}), 0);
}

BOOST_DATA_TEST_CASE(every_form_of_head_takes_one_sweep, available_devices(), device) {
  const std::string reshape = R"(layer { type: "Reshape" bottom: "logits" top: "logits"
                                         reshape_param { shape { dim: [-1, 2051] } } })";
  for (const LanguageModel& model : std::vector<LanguageModel>{
           {},
           {.samples = 1, .tokens = 1},
           {.product = "bias_term: false", .loss_weight = 0.3},
           {.head = "", .product = "transpose: true", .loss_param = "normalization: NONE"},
           {.head = "", .before_loss = reshape}}) {
    expect_same_as_unfused(model, device, 1);
  }
}

// Each form rounds the logits once, and their gradient and x's once. The unfused one also rounds
// the weights' gradient.
BOOST_DATA_TEST_CASE(sixteen_bits_differ_by_a_few_roundings, available_devices(), device) {
  const LanguageModel transposed{.tokens = 43, .head = "", .product = "transpose: true"};
  expect_same_as_unfused({.tokens = 43}, device, 1, Precision::Bf16, 1e-2);
  expect_same_as_unfused(transposed, device, 1, Precision::Fp16, 2e-3);
}

BOOST_DATA_TEST_CASE(a_gradient_that_depends_on_the_loss_takes_a_second_sweep, available_devices(),
                     device) {
  const std::string square = R"(layer { name: "square" type: "Power" bottom: "loss" top: "loss"
                                        power_param { power: 2 } loss_weight: 0.1 })";
  expect_same_as_unfused({.loss_weight = 0, .after_loss = square}, device, 2);
}

BOOST_DATA_TEST_CASE(two_heads_take_a_sweep_each, available_devices(), device) {
  expect_same_as_unfused({.after_loss = R"(
    layer { name: "early" type: "InnerProduct" bottom: "x" top: "early" param { name: "table" }
            inner_product_param { axis: 2 num_output: 2051 bias_term: false } }
    layer { type: "SoftmaxWithLoss" bottom: ["early", "ids"] top: "second" softmax_param { axis: 2 } })"},
                         device, 2);
}

BOOST_AUTO_TEST_CASE(logits_with_another_reader_are_stored) {
  expect_same_as_unfused({.loss_param = "label_smoothing: 0.1"}, "cpu", 0);
  expect_same_as_unfused({.after_loss = R"(layer { type: "Accuracy" bottom: ["logits", "labels"]
                                                   top: "accuracy" accuracy_param { axis: 2 } })"},
                         "cpu", 0);
  TestNet test(LanguageModel().text(), "cpu");
  const auto program = test.net.compile({.mode = Mode::Backward, .kept = {test.top("logits")}});
  BOOST_TEST(sweeps_of(program->forward().graph).empty());
}

BOOST_DATA_TEST_CASE(a_frozen_head_gets_no_gradient, available_devices(), device) {
  const LanguageModel model{.head = "param { lr_mult: 0 } param { lr_mult: 0 }"};
  expect_same_as_unfused(model, device, 1);
  TestNet test(model.text(), device);
  const auto program = test.net.compile({.mode = Mode::Backward});
  const Graph& graph = program->forward().graph;
  const Node sweep = sweeps_of(graph).at(0);
  BOOST_TEST(sweep.op->multiply_adds(graph, sweep) == 2.0 * 21 * kVocabulary * 8);
}

BOOST_DATA_TEST_CASE(it_changes_no_training_run, available_devices(), device) {
  const Scratch scratch;
  write_file("solver.prototxt", LanguageModel().solver("test_interval: 2 test_iter: 1"));
  for (const auto& [fields, tolerance] : {std::pair{"precision: FP32 iter_size: 2", 1e-5},
                                          {"precision: FP32 recompute: true", 1e-5},
                                          {"precision: FP16", 2e-3}}) {
    const SolverConfig config("solver.prototxt", fields);
    const Run fused = train(config, make_context(device));
    const Run unfused = train(SolverConfig("solver.prototxt", std::string(fields) + " fuse: false"),
                              make_context(device));
    BOOST_TEST(distance(fused, unfused) <= tolerance, fields << ": " << distance(fused, unfused));
    BOOST_TEST(fused.tests.back() < fused.tests.front());
  }
}

BOOST_AUTO_TEST_CASE(the_memory_plan_holds_one_chunk_of_the_logits) {
  for (const auto& [samples, chunks] : {std::pair{1, 2}, {16, 4}, {128, 16}}) {
    const LanguageModel model{.samples = samples, .tokens = 1024};
    TestNet test(model.text(), "cpu");
    const Index chunk_bytes = Index{4} * samples * 1024 * kVocabulary / chunks;
    for (const Mode mode : {Mode::Forward, Mode::Backward}) {
      const Index bytes = activation_bytes(test.net.compile({.mode = mode})->compiled());
      BOOST_TEST(bytes > chunk_bytes);
      BOOST_TEST(bytes < chunk_bytes * 3 / 2);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_tied_table_has_its_gradient_summed_where_it_is_stored) {
  TestNet test(LanguageModel().text(), "cpu");
  const auto program = test.net.compile({.mode = Mode::Backward});
  const Graph& graph = program->forward().graph;
  int tables = 0;
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) {
      if (graph[id].shape != Shape{kVocabulary, 8}) continue;
      ++tables;
      BOOST_TEST((graph[program->compiled().memory.homes[id]].storage == Storage::External));
    }
  }
  BOOST_TEST(tables == 2);  // The sweep's result, and that with the picks added.
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace lockstep::test
