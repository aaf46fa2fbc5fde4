#include "graph/ops/attention.h"

#include "core/error.h"
#include "graph/lowering.h"
#include "graph/ops/along.h"

namespace lockstep::inline graph {
namespace {

// The backward op's inputs: the forward op's inputs and outputs, then the result's gradient.
enum AttentionInput { kQuery, kKey, kValue, kResult, kLogSums, kResultGradient };

void launch_attention(Lowering& node, AttentionProblem problem, const AttentionArrays& arrays) {
  problem.precision = node.precision_of(node.input(kQuery));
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
    const auto in = [&](int input) { return node.input(input).address; };
    launch_attention(node, problem_,
                     {in(kQuery), in(kKey), in(kValue), in(kResult), node.input(kLogSums).floats(),
                      in(kResultGradient), node.output(kQuery).address, node.output(kKey).address,
                      node.output(kValue).address});
  }

 private:
  AttentionProblem problem_;
};

}  // namespace

AttentionProblem AttentionOp::problem(const Shape& query, const Shape& key) const {
  return {query[0],         settings_.heads, query[1], key[1], query[2] / settings_.heads,
          settings_.causal, Precision::Fp32};
}

Value AttentionOp::composed(Value query, Value key, Value value) const {
  const AttentionProblem sizes = problem(query.shape(), key.shape());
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
  Values inputs = node.inputs;
  inputs.insert(inputs.end(), {node.outputs[0], node.outputs[1], node.gradients[0]});
  const Shape& query = inputs[kQuery].shape();
  const Shape& key = inputs[kKey].shape();
  return inputs[0].graph().add(std::make_shared<AttentionGradientOp>(problem(query, key)), inputs,
                               {{query}, {key}, {key}});
}

AxisRole AttentionOp::axis_role(const Graph& /*graph*/, const Node& /*node*/, int input,
                                int axis) const {
  return AxisRole::parallel_if(axis == 0 || (axis == 1 && input == kQuery && !settings_.causal),
                               axis);
}

void AttentionOp::lower(Lowering& node) const {
  launch_attention(node, problem(node.input(kQuery).shape(), node.input(kKey).shape()),
                   {node.input(kQuery).address, node.input(kKey).address,
                    node.input(kValue).address, node.output(0).address, node.output(1).floats()});
}

double AttentionOp::multiply_adds(const Graph& graph, const Node& node) const {
  return 2 * static_cast<double>(graph[node.inputs[kQuery]].shape.count()) *
         static_cast<double>(graph[node.inputs[kKey]].shape[1]);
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
  if (settings.heads < 1 || asked[2] == 0 || asked[2] % settings.heads != 0)
    fail("{} do not divide into {}.", counted(asked[2], "feature"),
         counted(settings.heads, "head"));
  if (known[1] == 0) fail("there are no keys to attend to. Give it at least one token.");
  if (settings.causal && asked[1] != known[1])
    fail("causal attention needs as many queries as keys, but has {} and {}.", asked[1], known[1]);
  return query.graph().add(std::make_shared<AttentionOp>(settings), {query, key, value},
                           {{asked}, {{asked[0], settings.heads, asked[1]}}})[0];
}

}  // namespace lockstep::inline graph
