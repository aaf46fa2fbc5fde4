// Tensor cores take channels in eights, and an image has three. So a convolution with a stride
// reads blocks of stride x stride pixels as its positions, and steps from one block to the next: a
// 7x7 window on 3 channels becomes a 4x4 one on 12. Zeros fill up the channels and the window.
// The copy of the image is also the one in 16 bits that it needs anyway.
#include "graph/ops/space_to_depth.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

bool is_shallow_convolution(const Graph& graph, const Node& node, Index least) {
  const ProductOp* product = product_of(node);
  if (product == nullptr || !product->forward_window() || node.origin.is_precise) return false;
  const Shape& input = graph[node.inputs[0]].shape;
  const bool has_one_group = input[1] == graph[node.inputs[1]].shape[1];
  return input[1] < least && has_one_group && input.rank() > 2;
}

void deepen(Graph& graph, Node& node, Index multiple, DataType type) {
  const Value x = graph.value(node.inputs[0]), weights = graph.value(node.inputs[1]);
  Window window = *product_of(node)->forward_window();
  const std::vector<Index> no_pad(window.size.size());
  Blocks blocks{std::vector<Index>(window.size.size(), 1), no_pad};
  Shape input = x.shape();
  for (int i = 0; i < std::ssize(window.size); ++i) {
    if (window.stride[i] == 1 || window.dilation[i] > 1 || window.size[i] < window.stride[i])
      continue;
    blocks.size[i] = std::exchange(window.stride[i], 1);
    blocks.pad[i] = std::exchange(window.pad[i], 0);
    window.size[i] = divide_up(window.size[i], blocks.size[i]);
    input = input.with(2 + i, graph[node.outputs[0]].shape[2 + i] + window.size[i] - 1);
  }
  const Index channels = round_up(input[1] * Shape(blocks.size).count(), multiple);
  const Shape filter = Shape{weights.shape()[0], channels}.joined(Shape(window.size));
  node.inputs[0] = space_to_depth(x, blocks, input.with(1, channels), type).id();
  node.inputs[1] = space_to_depth(weights, {blocks.size, no_pad}, filter, type).id();

  const std::shared_ptr<const ProductOp> product = convolution_op(window);
  if (const auto* fused = node.as<FusedProductOp>()) {
    node.op = std::make_shared<FusedProductOp>(product, fused->form());
  } else {
    node.op = product;
  }
}

}  // namespace

void deepen_convolutions(Graph& graph, Index multiple, DataType type) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    graph.origin = node.origin;
    if (is_shallow_convolution(graph, node, multiple)) deepen(graph, node, multiple, type);
    graph.nodes.push_back(std::move(node));
  }
  graph.origin = {};
}

}  // namespace lockstep::inline graph
