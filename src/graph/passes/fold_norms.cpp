// A batch norm with fixed statistics is a scale and a shift for each channel. The scale is folded
// into the weights of the preceding convolution, and the rest becomes a bias.
#include "graph/ops/along.h"
#include "graph/ops/batch_norm.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/product.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

// Returns null unless the node is a convolution with weights, and with no epilogue but a bias.
std::shared_ptr<const ProductOp> plain_convolution(const Graph& graph, const Node& node) {
  auto product = std::dynamic_pointer_cast<const ProductOp>(node.op);
  if (const auto* fused = node.as<FusedProductOp>();
      fused != nullptr && !fused->form().addend && !fused->form().relu)
    product = fused->product();
  return product && product->bias_axis() == 1 && graph[node.inputs[1]].is_replicated() ? product
                                                                                       : nullptr;
}

void add_folded(Graph& graph, const Node& convolution, const Node& norm) {
  using enum NormalizeOp::Input;
  graph.origin = convolution.origin;
  const Value weights = graph.value(convolution.inputs[1]);
  const auto by_output = [&](ValueId id) { return reshape(graph.value(id), {weights.shape()[0]}); };

  const Value factor =
      stop_gradient(by_output(norm.inputs[kInverseDeviation])) * by_output(norm.inputs[kScale]);
  Value mean = stop_gradient(by_output(norm.inputs[kMean]));
  if (convolution.inputs.size() > FusedProductOp::kBias)
    mean = mean - by_output(convolution.inputs[FusedProductOp::kBias]);
  const Value bias = by_output(norm.inputs[kShift]) - mean * factor;
  const Value y =
      graph.add(plain_convolution(graph, convolution),
                {graph.value(convolution.inputs[0]), weights * along(0, weights, factor)},
                graph[norm.outputs[0]].shape);
  graph.add(std::make_shared<ElementwiseOp>(Function::Add), {y, along(1, y, bias)}, y.shape());
  write_instead(graph, norm.outputs[0]);
}

}  // namespace

void fold_norms(Graph& graph) {
  const std::vector<int> readers = sole_readers(graph);
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  std::vector<const Node*> folded_with(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = nodes[i];
    if (folded_with[i] != nullptr) {
      add_folded(graph, *folded_with[i], node);
      continue;
    }
    const int reader = plain_convolution(graph, node) ? readers[node.outputs[0]] : -1;
    const auto* norm = reader >= 0 ? nodes[reader].as<NormalizeOp>() : nullptr;
    if (norm != nullptr && !norm->form().from_batch &&
        nodes[reader].inputs[NormalizeOp::kX] == node.outputs[0]) {
      folded_with[reader] = &node;
    } else {
      graph.nodes.push_back(node);
    }
  }
  graph.origin = {};
}

}  // namespace lockstep::inline graph
