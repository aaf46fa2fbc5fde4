#include "graph/ops/attention.h"

#include <glog/logging.h>

#include <array>

#include "core/error.h"
#include "graph/lowering.h"
#include "graph/ops/along.h"

namespace lockstep::inline graph {
namespace {

// The backward op's inputs: the forward op's outputs, the result's gradient, then its inputs.
enum GradientInput { kResult, kLogSums, kResultGradient, kFirstOperand };

// Gives the addresses of the query, the key and the value, or of their gradients. `array(i)` is the
// i-th of the three arrays, or of the one that packs them.
std::array<void*, 3> addresses_of(const AttentionProblem& problem, const auto& array) {
  if (!problem.packed) return {array(0).address, array(1).address, array(2).address};
  auto* const first = static_cast<std::byte*>(array(0).address);
  const Index third = problem.features() * size_of(array(0).info.type);
  return {first, first + third, first + 2 * third};
}

void launch_attention(Lowering& node, AttentionProblem problem, const AttentionArrays& arrays) {
  problem.precision = node.precision_of(node.input(0));
  problem.deterministic = node.target().deterministic;
  node.call(node.target().device.plan_attention(problem, arrays));
}

class AttentionGradientOp final : public Op {
 public:
  explicit AttentionGradientOp(const AttentionProblem& problem) : problem_(problem) {
    problem_.backward = true;
  }

  std::optional<Layout> layout() const override { return Layout::Plain; }
  bool is_matmul_operand(int input) const override { return input != kLogSums; }

  void lower(Lowering& node) const override {
    const auto [query, key, value] =
        addresses_of(problem_, [&](int i) { return node.input(kFirstOperand + i); });
    const auto [of_query, of_key, of_value] =
        addresses_of(problem_, [&](int i) { return node.output(i); });
    launch_attention(node, problem_,
                     {query, key, value, node.input(kResult).address, node.input(kLogSums).floats(),
                      node.input(kResultGradient).address, of_query, of_key, of_value});
  }

 private:
  AttentionProblem problem_;
};

Value add_attention(const Values& inputs, const Shape& result, AttentionSettings settings) {
  if (settings.heads < 1 || result[2] == 0 || result[2] % settings.heads != 0)
    fail("{} do not divide into {}.", counted(result[2], "feature"),
         counted(settings.heads, "head"));
  const Index keys = inputs.back().shape()[1];
  if (keys == 0) fail("there are no keys to attend to. Give it at least one token.");
  if (settings.causal && result[1] != keys)
    fail("causal attention needs as many queries as keys, but has {} and {}.", result[1], keys);
  return inputs[0].graph().add(std::make_shared<AttentionOp>(settings, inputs.size() == 1), inputs,
                               {{result}, {{result[0], settings.heads, result[1]}}})[0];
}

}  // namespace

AttentionProblem AttentionOp::problem(const Shape& first, const Shape& last) const {
  return {.batch = first[0],
          .heads = settings_.heads,
          .queries = first[1],
          .keys = last[1],
          .head_size = first[2] / (packed_ ? 3 : 1) / settings_.heads,
          .causal = settings_.causal,
          .precision = Precision::Fp32,
          .packed = packed_};
}

Value AttentionOp::composed(const Values& inputs) const {
  const AttentionProblem sizes = problem(inputs.front().shape(), inputs.back().shape());
  const Values parts = packed_ ? split(inputs[0], 2, std::vector(3, sizes.features())) : inputs;
  const Value query = parts[0], key = parts[1], value = parts[2];
  const auto by_head = [&](Value x) {
    return transpose(reshape(x, x.shape().slice(0, 2).joined({sizes.heads, sizes.head_size})),
                     {0, 2, 1, 3});
  };
  Value scores = matmul(by_head(query), by_head(key), {.right = true}) * sizes.scale();
  if (sizes.causal) {
    const Value is_later = greater(positions_along(3, scores), positions_along(2, scores));
    scores = where(is_later, -INFINITY, scores);
  }
  return reshape(transpose(matmul(softmax(scores, -1), by_head(value)), {0, 2, 1, 3}),
                 query.shape());
}

Values AttentionOp::gradient(const Backward& node) const {
  Values inputs{node.outputs[0], node.outputs[1], node.gradients[0]};
  inputs.insert(inputs.end(), node.inputs.begin(), node.inputs.end());
  const Shape first = node.inputs.front().shape(), last = node.inputs.back().shape();
  std::vector<ValueInfo> gradients;
  for (const Value input : node.inputs) gradients.push_back({input.shape()});
  return inputs[0].graph().add(std::make_shared<AttentionGradientOp>(problem(first, last)), inputs,
                               std::move(gradients));
}

AxisRole AttentionOp::axis_role(const Graph& /*graph*/, const Node& /*node*/, int input,
                                int axis) const {
  const bool is_lone_query = input == 0 && !packed_ && !settings_.causal;
  return AxisRole::parallel_if(axis == 0 || (axis == 1 && is_lone_query), axis);
}

void AttentionOp::lower(Lowering& node) const {
  const AttentionProblem sizes =
      problem(node.input(0).shape(), node.input(packed_ ? 0 : 2).shape());
  const auto [query, key, value] = addresses_of(sizes, [&](int i) { return node.input(i); });
  launch_attention(node, sizes,
                   {query, key, value, node.output(0).address, node.output(1).floats()});
}

double AttentionOp::multiply_adds(const Graph& graph, const Node& node) const {
  return 2 * static_cast<double>(graph[node.outputs[0]].shape.count()) *
         static_cast<double>(graph[node.inputs.back()].shape[1]);
}

Value attention(Value query, Value key, Value value, AttentionSettings settings) {
  const Shape& asked = query.shape();
  const Shape& known = key.shape();
  if (asked.rank() != 3 || known.rank() != 3 || known != value.shape() ||
      asked.with(1, known[1]) != known) {
    fail(
        "the query, key and value are {}, {} and {}, but must be samples x tokens x features, and "
        "differ only in the query's tokens.",
        asked, known, value.shape());
  }
  return add_attention({query, key, value}, asked, settings);
}

Value packed_attention(Value packed, AttentionSettings settings) {
  const Shape& shape = packed.shape();
  CHECK(shape.rank() == 3 && shape[2] % 3 == 0);
  return add_attention({packed}, shape.with(2, shape[2] / 3), settings);
}

}  // namespace lockstep::inline graph
