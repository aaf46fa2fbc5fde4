// Both passes go by the net alone and never by the size of a batch, so all ranks keep their
// collectives in one order.
#include "graph/ops/linear_cross_entropy.h"

#include <algorithm>

#include "graph/ops/product.h"
#include "graph/ops/softmax.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

// With fewer classes, the logits are no larger than a net's other values.
constexpr Index kLeastClasses = 2048;

// A matrix product that gives logits.
struct Head {
  Value x;
  Value weights;
  Value bias;
  bool weights_transposed;
  Origin origin;
};

std::optional<Head> as_head(Graph& graph, const Node& node) {
  const auto* fused = node.as<FusedProductOp>();
  if (fused != nullptr && (fused->form().addend || fused->form().relu)) return std::nullopt;
  const ProductOp* product = product_of(node);
  const std::optional<Transposes> transposes =
      product != nullptr ? product->transposes() : std::nullopt;
  if (!transposes || transposes->left) return std::nullopt;
  const Values inputs = graph.values(node.inputs);
  const ValueInfo& weights = info(inputs[1]);
  if (!weights.is_replicated() || weights.shape.rank() != 2 || weights.shape.count() == 0)
    return std::nullopt;
  return Head{inputs[0], inputs[1], fused != nullptr ? inputs[FusedProductOp::kBias] : Value(),
              transposes->right, node.origin};
}

class HeadFinder {
 public:
  explicit HeadFinder(Graph& graph)
      : graph_(graph), nodes_(graph.nodes), reads_(read_counts(graph)), writers_(reads_.size()) {
    for (const Node& node : nodes_) {
      for (const ValueId output : node.outputs) writers_[output] = &node;
    }
  }

  // The product whose rows are this log-likelihood's scores, if nothing else reads them.
  std::optional<Head> find(const Node& likelihood, int class_axis) const {
    const ValueId scores = likelihood.inputs[0];
    const Shape& shape = graph_[scores].shape;
    const Index classes = shape[class_axis];
    // The second read is the one that finds the maxima.
    if (classes < kLeastClasses || shape.count(class_axis + 1) != 1 || reads_[scores] != 2)
      return std::nullopt;
    const Node* writer = writers_[scores];
    while (writer != nullptr && is_reshape(*writer) && reads_[writer->inputs[0]] == 1)
      writer = writers_[writer->inputs[0]];
    const std::optional<Head> head = writer != nullptr ? as_head(graph_, *writer) : std::nullopt;
    return head && graph_[writer->outputs[0]].shape[-1] == classes ? head : std::nullopt;
  }

 private:
  bool is_reshape(const Node& node) const {
    return node.op->is_view() && node.op->axis_role(graph_, node, 0, 0).kind == AxisRole::Reshaped;
  }

  Graph& graph_;
  std::vector<Node> nodes_;
  std::vector<int> reads_;
  std::vector<const Node*> writers_;
};

bool is_sweep(const Node& node) { return node.as<LinearCrossEntropyOp>() != nullptr; }

// Removes the forward sweep, and moves all that needs its result to just after the backward sweep.
// If that sweep needs the result too, both stay.
void merge_sweep_pair(Graph& graph, std::size_t forward, std::size_t backward) {
  constexpr int kResult = LinearCrossEntropyOp::kLikelihoods;
  const ValueId likelihoods = graph.nodes[forward].outputs[kResult];
  const std::vector<ValueId> viewed = viewed_values(graph);
  const std::vector<bool> is_modified = modified_values(graph);
  // All nodes that touch memory which some node modifies keep their order.
  const auto key = [&](ValueId id) { return is_modified[id] ? viewed[id] : id; };
  std::vector<bool> is_late(graph.value_count());
  is_late[likelihoods] = true;
  std::vector<Node> early;
  std::vector<Node> late;
  for (std::size_t i = forward + 1; i <= backward; ++i) {
    const Node& node = graph.nodes[i];
    if (std::ranges::none_of(node.inputs, [&](ValueId id) { return is_late[key(id)]; })) {
      early.push_back(node);
      continue;
    }
    if (i == backward) return;
    late.push_back(node);
    for (const ValueId id : node.outputs) is_late[key(id)] = true;
    for (const ValueId id : node.inputs) is_late[key(id)] = is_late[key(id)] || is_modified[id];
  }
  early.back().outputs[kResult] = likelihoods;
  const auto first = graph.nodes.begin() + static_cast<std::ptrdiff_t>(forward);
  graph.nodes.erase(std::ranges::move(late, std::ranges::move(early, first).out).out);
}

}  // namespace

void fuse_linear_cross_entropy(Graph& graph, Index pitch_multiple) {
  const HeadFinder heads(graph);
  for (Node& node : std::exchange(graph.nodes, {})) {
    const std::optional<int> axis = class_axis_of_likelihood(node);
    const std::optional<Head> head = axis ? heads.find(node, *axis) : std::nullopt;
    if (!head) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    graph.origin = head->origin;
    linear_cross_entropy(head->x, head->weights, head->bias, graph.value(node.inputs[2]),
                         {head->weights_transposed, pitch_multiple});
    graph.nodes.back().outputs[LinearCrossEntropyOp::kLikelihoods] = node.outputs[0];
  }
  graph.origin = {};
  prune(graph);
}

void merge_sweeps(Graph& graph) {
  using enum LinearCrossEntropyOp::Input;
  using enum LinearCrossEntropyOp::Output;
  const std::vector<int> reads = read_counts(graph);
  std::vector<Node> backward_sweeps;
  std::ranges::copy_if(graph.nodes, std::back_inserter(backward_sweeps),
                       [](const Node& node) { return is_sweep(node) && node.origin.backward; });
  for (const Node& sweep : backward_sweeps) {
    for (const auto gradient : {kXGradient, kWeightGradient, kBiasGradients}) {
      if (reads[sweep.outputs[gradient]] == 0)
        LinearCrossEntropyOp::drop_gradient(graph, sweep, gradient);
    }
    const auto place_of = [&](bool is_backward) -> std::size_t {
      const auto is_it = [&](const Node& node) {
        return is_sweep(node) && node.origin.backward == is_backward &&
               std::equal(&node.inputs[kX], &node.inputs[kLikelihoodGradient], &sweep.inputs[kX]);
      };
      return std::ranges::find_if(graph.nodes, is_it) - graph.nodes.begin();
    };
    if (place_of(false) < place_of(true)) merge_sweep_pair(graph, place_of(false), place_of(true));
  }
}

}  // namespace lockstep::inline graph
