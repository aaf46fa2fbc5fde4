// The two patterns that are matched before differentiation. A batch norm with its scale needs fewer
// sums in its gradient, and a product applies a bias, a residual and a ReLU in its registers.
#include "graph/ops/batch_norm.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/product.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

// A node that absorbs the nodes that follow it, and takes the position of the last one absorbed.
class Chain {
 public:
  Chain(Graph& graph, const std::vector<int>& readers, int place)
      : graph_(graph), readers_(readers), place_(place) {}

  Node& head() { return graph_.nodes[place_]; }

  // take_along and take_residual absorb the next node, and return its other operand. They check
  // that operand's origin as well as its shape, since shapes can agree by chance in a batch of one,
  // and all ranks must fuse alike.
  std::optional<ValueId> take_along(int axis, Function function) {
    const Shape& whole = result().shape;
    return take(function, [&](const ValueInfo& operand) {
      const int own = operand.shape.rank() - whole.rank() + whole.axis(axis);
      return operand.is_replicated() && own >= 0 && operand.shape[own] == whole[axis] &&
             operand.shape.count() == whole[axis];
    });
  }

  std::optional<ValueId> take_residual() {
    return take(Function::Add, [&](const ValueInfo& operand) {
      return !operand.is_replicated() && operand.shape == result().shape;
    });
  }

  bool take_relu() { return take(Function::Relu, any).has_value(); }

  float take_ceiling() {
    const std::optional<ValueId> ceiling = take(Function::AtMost, any);
    return ceiling ? graph_[*ceiling].contents[0] : INFINITY;
  }

 private:
  static bool any(const ValueInfo& /*operand*/) { return true; }
  const ValueInfo& result() { return graph_[head().outputs[0]]; }

  std::optional<ValueId> take(Function function, const auto& accepts) {
    const ValueId own = head().outputs[0];
    if (readers_[own] < 0) return std::nullopt;
    Node& next = graph_.nodes[readers_[own]];
    const auto* op = next.as<ElementwiseOp>();
    if (op == nullptr || op->function() != function ||
        next.origin.is_precise != head().origin.is_precise)
      return std::nullopt;
    const ValueId operand = next.inputs[0] == own ? next.inputs.back() : next.inputs[0];
    if (graph_[next.outputs[0]].shape != result().shape || !accepts(graph_[operand]))
      return std::nullopt;
    head().outputs = next.outputs;
    next = std::exchange(head(), {});
    place_ = readers_[own];
    return operand;
  }

  Graph& graph_;
  const std::vector<int>& readers_;
  int place_;
};

void absorb_scale(Chain chain) {
  if (const auto scale = chain.take_along(1, Function::Multiply))
    chain.head().inputs[NormalizeOp::kScale] = *scale;
  if (const auto shift = chain.take_along(1, Function::Add))
    chain.head().inputs[NormalizeOp::kShift] = *shift;
}

void absorb_epilogue(Chain chain, bool is_half) {
  const auto product = std::static_pointer_cast<const ProductOp>(chain.head().op);
  if (!product->bias_axis()) return;
  const auto bias = chain.take_along(*product->bias_axis(), Function::Add);
  // A transformer's residual stream, which sums all its blocks, stays in FP32.
  const bool may_add = !is_half || product->bias_axis() == 1;
  const auto addend = may_add ? chain.take_residual() : std::nullopt;
  FusedProductOp::Form form{
      .bias = bias.has_value(), .addend = addend.has_value(), .relu = chain.take_relu()};
  if (form.relu) form.ceiling = chain.take_ceiling();
  if (bias) chain.head().inputs.push_back(*bias);
  if (addend) chain.head().inputs.push_back(*addend);
  if (bias || addend || form.relu)
    chain.head().op = std::make_shared<FusedProductOp>(product, form);
}

template <class Kind>
std::vector<int> places_of(const Graph& graph) {
  std::vector<int> places;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    if (graph.nodes[i].as<Kind>() != nullptr) places.push_back(i);
  }
  return places;
}

}  // namespace

void absorb_scales(Graph& graph) {
  const std::vector<int> readers = sole_readers(graph);
  for (const int place : places_of<NormalizeOp>(graph)) absorb_scale({graph, readers, place});
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

void absorb_epilogues(Graph& graph, bool is_half) {
  const std::vector<int> readers = sole_readers(graph);
  for (const int place : places_of<ProductOp>(graph)) {
    if (graph[graph.nodes[place].inputs[1]].shape.count() > 0)
      absorb_epilogue({graph, readers, place}, is_half);
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace lockstep::inline graph
