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

// How many inputs hold the query, the key and the value.
int operand_count(const AttentionProblem& problem) { return problem.packed ? 1 : 3; }

// Whether the forward op's input has the precision's type.
bool is_operand(const AttentionProblem& problem, int input) {
  return input != operand_count(problem);  // The key ranges stay in FP32.
}

// Gives the addresses of the query, the key and the value, or of their gradients. `array(i)` is the
// i-th of the three arrays, or of the one that packs them.
std::array<void*, 3> addresses_of(const AttentionProblem& problem, const auto& array) {
  if (!problem.packed) return {array(0).address, array(1).address, array(2).address};
  auto* const first = static_cast<std::byte*>(array(0).address);
  const Index third = problem.features() * size_of(array(0).info.type);
  return {first, first + third, first + 2 * third};
}

void launch_attention(Lowering& node, AttentionProblem problem, AttentionArrays arrays) {
  if (problem.has_key_ranges) {
    const int first = problem.backward ? kFirstOperand : 0;
    arrays.key_ranges = node.input(first + operand_count(problem)).floats();
    if (problem.has_mask) arrays.mask = node.input(node.input_count() - 1).address;
  }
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
  bool is_matmul_operand(int input) const override {
    return input != kLogSums && is_operand(problem_, input - kFirstOperand);
  }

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

// Gives each query a range of its own.
Value ranges_for(const Shape& queries, Value key_ranges) {
  const Shape each = queries.with(2, 2);
  if (key_ranges.shape() != each && key_ranges.shape() != each.with(1, 1)) {
    fail("the key ranges are {}, but must be {} or {}: the first and the last key of each query.",
         key_ranges.shape(), each, each.with(1, 1));
  }
  return broadcast(stop_gradient(key_ranges), each);
}

Value add_attention(Values inputs, const Shape& result, AttentionSettings settings,
                    Value key_ranges) {
  if (settings.heads < 1 || result[2] == 0 || result[2] % settings.heads != 0)
    fail("{} do not divide into {}.", counted(result[2], "feature"),
         counted(settings.heads, "head"));
  const Index keys = inputs.back().shape()[1];
  if (keys == 0) fail("there are no keys to attend to. Give it at least one token.");
  if (settings.causal && result[1] != keys)
    fail("causal attention needs as many queries as keys, but has {} and {}.", result[1], keys);
  const AttentionProblem problem{.batch = result[0],
                                 .heads = settings.heads,
                                 .queries = result[1],
                                 .keys = keys,
                                 .head_size = result[2] / settings.heads,
                                 .causal = settings.causal,
                                 .precision = Precision::Fp32,
                                 .packed = inputs.size() == 1,
                                 .has_key_ranges = static_cast<bool>(key_ranges)};
  if (key_ranges) inputs.push_back(ranges_for(result, key_ranges));
  return inputs[0].graph().add(std::make_shared<AttentionOp>(problem), inputs,
                               {{result}, {{result[0], settings.heads, result[1]}}})[0];
}

// Gives 1 for each key that a query sees, in a shape that broadcasts to that of the scores.
Value visible_keys(const AttentionProblem& problem, Value key_ranges, Value scores) {
  const Values ends = split(reshape(key_ranges, {problem.batch, 1, problem.queries, 2}), 3, {1, 1});
  const Value keys = positions_along(3, scores);
  Value is_hidden = greater(ends[0], keys) + greater(keys, ends[1]);
  if (problem.causal) is_hidden = is_hidden + greater(keys, positions_along(2, scores));
  return equal(is_hidden, 0);
}

Value visible_keys(const AttentionProblem& problem, Value key_ranges) {
  const Shape scores{problem.batch, 1, problem.queries, problem.keys};
  return visible_keys(problem, key_ranges, key_ranges.graph().filled(scores, 0));
}

// It is finite, since a kernel may meet a tile of hidden keys before any other. FP16 can hold it.
Value additive_mask(Value is_visible) { return where(is_visible, 0, -3e4); }

}  // namespace

Value AttentionOp::composed(const Values& inputs) const {
  const AttentionProblem& sizes = problem_;
  const Values parts =
      sizes.packed ? split(inputs[0], 2, std::vector(3, sizes.features())) : inputs;
  const Value query = parts[0], key = parts[1], value = parts[2];
  const auto by_head = [&](Value x) {
    return transpose(reshape(x, x.shape().slice(0, 2).joined({sizes.heads, sizes.head_size})),
                     {0, 2, 1, 3});
  };
  Value scores = matmul(by_head(query), by_head(key), {.right = true}) * sizes.scale();
  Value sees_any;
  if (sizes.has_key_ranges) {
    const Value is_visible = visible_keys(sizes, inputs.back(), scores);
    sees_any = largest(is_visible, {3});
    scores = where(is_visible, scores, where(sees_any, -INFINITY, 0));
  } else if (sizes.causal) {
    const Value is_later = greater(positions_along(3, scores), positions_along(2, scores));
    scores = where(is_later, -INFINITY, scores);
  }
  const Value mixed = matmul(softmax(scores, -1), by_head(value));
  return reshape(transpose(sees_any ? where(sees_any, mixed, 0) : mixed, {0, 2, 1, 3}),
                 query.shape());
}

Value AttentionOp::masked(Values inputs) const {
  AttentionProblem sizes = problem_;
  sizes.has_mask = true;
  const Value is_visible = visible_keys(sizes, inputs.back());
  inputs.push_back(additive_mask(is_visible));
  const Value sees_any = reshape(largest(is_visible, {3}), {sizes.batch, sizes.queries, 1});
  const Values results = sees_any.graph().add(std::make_shared<AttentionOp>(sizes), inputs,
                                              {{{sizes.batch, sizes.queries, sizes.features()}},
                                               {{sizes.batch, sizes.heads, sizes.queries}}});
  return where(sees_any, results[0], 0);
}

Values AttentionOp::gradient(const Backward& node) const {
  Values inputs{node.outputs[0], node.outputs[1], node.gradients[0]};
  inputs.insert(inputs.end(), node.inputs.begin(), node.inputs.end());
  // A mask is large, and cheap to make again.
  if (problem_.has_mask) inputs.back() = additive_mask(visible_keys(problem_, inputs.end()[-2]));
  std::vector<ValueInfo> shapes;
  for (int i = 0; i < operand_count(problem_); ++i) shapes.push_back({node.inputs[i].shape()});
  Values gradients = inputs[0].graph().add(std::make_shared<AttentionGradientOp>(problem_), inputs,
                                           std::move(shapes));
  gradients.resize(node.inputs.size());
  return gradients;
}

bool AttentionOp::is_matmul_operand(int input) const { return is_operand(problem_, input); }

AxisRole AttentionOp::axis_role(const Graph& /*graph*/, const Node& /*node*/, int input,
                                int axis) const {
  if (axis == 2 && input < operand_count(problem_))
    return {AxisRole::Heads, axis, problem_.heads, problem_.packed ? 3 : 1};
  const bool is_lone_query =
      input == 0 && !problem_.packed && !problem_.causal && !problem_.has_key_ranges;
  return AxisRole::parallel_if(axis == 0 || (axis == 1 && is_lone_query), axis);
}

void AttentionOp::lower(Lowering& node) const {
  const auto [query, key, value] = addresses_of(problem_, [&](int i) { return node.input(i); });
  launch_attention(node, problem_,
                   {query, key, value, node.output(0).address, node.output(1).floats()});
}

double AttentionOp::multiply_adds(const Graph& graph, const Node& node) const {
  return 2 * static_cast<double>(graph[node.outputs[0]].shape.count()) *
         static_cast<double>(problem_.keys);
}

Value attention(Value query, Value key, Value value, AttentionSettings settings, Value key_ranges) {
  const Shape& asked = query.shape();
  const Shape& known = key.shape();
  if (asked.rank() != 3 || known.rank() != 3 || known != value.shape() ||
      asked.with(1, known[1]) != known) {
    fail(
        "the query, key and value are {}, {} and {}, but must be samples x tokens x features, and "
        "differ only in the query's tokens.",
        asked, known, value.shape());
  }
  return add_attention({query, key, value}, asked, settings, key_ranges);
}

Value packed_attention(Value packed, AttentionSettings settings, Value key_ranges) {
  const Shape& shape = packed.shape();
  CHECK(shape.rank() == 3 && shape[2] % 3 == 0);
  return add_attention({packed}, shape.with(2, shape[2] / 3), settings, key_ranges);
}

}  // namespace lockstep::inline graph
