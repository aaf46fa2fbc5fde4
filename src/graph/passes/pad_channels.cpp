// Tensor cores take channels in eights. cuDNN would pad the three of an image in its workspace,
// once for the forward pass and again for the weight gradient. Here one padded copy serves both,
// and is also the copy in 16 bits that the image needs anyway.
#include <unordered_map>

#include "graph/lowering.h"
#include "graph/ops/product.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

Value with_channels(Value x, Index channels, DataType type);

// Keeps the first channels of its input, or adds channels of zeros.
class ResizeChannelsOp final : public ChannelsLastOp {
 public:
  Values gradient(const Backward& node) const override {
    return {with_channels(node.gradients[0], node.inputs[0].shape()[1], DataType::Float32)};
  }

  bool takes_half(int /*input*/) const override { return true; }

  void lower(Lowering& node) const override {
    const auto matrix = [](const DeviceTensor& array) -> Matrices {
      const Domain domain = by_channel(array.shape());
      return {array.numbers(), domain.rows, domain.columns};
    };
    const PadOrCrop kernel{{}, matrix(node.input(0)), matrix(node.output())};
    node.launch(kernel, kernel.domain());
  }
};

Value with_channels(Value x, Index channels, DataType type) {
  const ValueInfo result{.shape = x.shape().with(1, channels), .type = type};
  return x.graph().add(std::make_shared<ResizeChannelsOp>(), {x}, std::vector{result})[0];
}

bool is_narrow_convolution(const Graph& graph, const Node& node, Index least) {
  const ProductOp* product = product_of(node);
  const bool is_forward_convolution =
      product != nullptr && product->layout() == Layout::ChannelsLast && product->bias_axis();
  if (!is_forward_convolution || node.origin.is_precise) return false;
  const Index channels = graph[node.inputs[0]].shape[1];
  const bool has_one_group = channels == graph[node.inputs[1]].shape[1];
  return channels < least && has_one_group;
}

}  // namespace

void pad_channels(Graph& graph, Index least, DataType half) {
  std::unordered_map<ValueId, ValueId> padded;
  for (Node& node : std::exchange(graph.nodes, {})) {
    graph.origin = node.origin;
    const std::size_t factors = is_narrow_convolution(graph, node, least) ? 2 : 0;
    for (ValueId& factor : std::span(node.inputs).first(factors)) {
      const auto [copy, is_new] = padded.try_emplace(factor);
      if (is_new) copy->second = with_channels(graph.value(factor), least, half).id();
      factor = copy->second;
    }
    graph.nodes.push_back(std::move(node));
  }
  graph.origin = {};
}

}  // namespace lockstep::inline graph
