#include <unordered_map>

#include "graph/ops/elementwise.h"
#include "graph/ops/store.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

// For each value, whether stores read it, directly or through views, and nothing else does.
std::vector<bool> only_stored_values(const Graph& graph) {
  const std::vector<ValueId> viewed = viewed_values(graph);
  std::vector<bool> is_only_stored(graph.value_count());
  for (const Node& node : graph.nodes) {
    if (node.as<StoreOp>() != nullptr) is_only_stored[viewed[node.inputs[StoreOp::kSource]]] = true;
  }
  for (const Node& node : graph.nodes) {
    if (node.op->is_view() || node.as<StoreOp>() != nullptr) continue;
    for (const ValueId input : node.inputs) is_only_stored[viewed[input]] = false;
  }
  return is_only_stored;
}

// Libraries give an FP32 result of 16-bit factors only for a matrix product without an epilogue.
bool sums_into_fp32(const Node& node) {
  const auto* product = node.as<ProductOp>();
  return product != nullptr && product->transposes();
}

class PrecisionChooser {
 public:
  PrecisionChooser(Graph& graph, DataType half, ProductArrays arrays)
      : graph_(graph),
        half_(half),
        arrays_(arrays),
        viewed_(viewed_values(graph)),
        is_only_stored_(only_stored_values(graph)) {}

  void add(Node node) {
    graph_.origin = node.origin;
    if (node.op->is_matmul_operand(0) && !node.origin.is_precise)
      return add_product(std::move(node));
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!node.op->takes_half(i)) node.inputs[i] = widened(node.inputs[i]);
    }
    if (node.op->is_view()) {
      graph_[node.outputs[0]].type = graph_[node.inputs[0]].type;
      views_.emplace(node.outputs[0], node);
    } else {
      for (int i = 0; i < std::ssize(node.outputs); ++i) {
        if (gives_half(node, i)) graph_[node.outputs[i]].type = half_;
      }
    }
    graph_.nodes.push_back(std::move(node));
  }

 private:
  bool is_half(ValueId id) const { return graph_[id].type == half_; }

  bool is_weight_gradient(ValueId id) const {
    const ValueId value = graph_[id].gradient_of;
    return value >= 0 && graph_[value].is_replicated();
  }

  // A result is in half precision if an input is, and all FP32 inputs are weights or constants.
  // Other FP32 inputs may be indices, so they keep the result in FP32. The gradient of a
  // half-precision value is in half precision either way.
  bool gives_half(const Node& node, int output) const {
    if (node.op->keeps_fp32(output)) return false;
    bool passes = false;
    bool has_half = false;
    bool has_wide_data = false;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!node.op->passes_type(i)) continue;
      passes = true;
      has_half |= is_half(node.inputs[i]);
      has_wide_data |= !is_half(node.inputs[i]) && !graph_[node.inputs[i]].is_replicated();
    }
    if (!passes || node.origin.is_precise) return false;
    const auto* op = node.as<ElementwiseOp>();
    if (op != nullptr && op->function() == Function::Multiply && node.inputs[0] == node.inputs[1])
      return false;  // The square of 256 is past the range of FP16.
    if (is_weight_gradient(node.outputs[output])) return false;  // It sums many terms.
    const ValueId value = graph_[node.outputs[output]].gradient_of;
    return (has_half && !has_wide_data) || (value >= 0 && is_half(value));
  }

  // With mixed types, a product reads weights and inputs where they lie, and writes a weight
  // gradient or an output straight to its store. A copy of those would only take more memory.
  void add_product(Node node) {
    const bool mixes = arrays_ == ProductArrays::Mixed && node.op->takes_mixed_types();
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      ValueId& input = node.inputs[i];
      const bool is_operand = node.op->is_matmul_operand(i);
      if (is_operand && (!mixes || graph_[viewed_[input]].storage == Storage::Transient))
        input = narrowed(input);
      if (arrays_ == ProductArrays::Wide || !(is_operand || node.op->takes_half(i)))
        input = widened(input);
    }
    const std::size_t place = graph_.nodes.size();
    graph_.nodes.push_back(node);
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      const ValueId result = node.outputs[i];
      if (node.op->keeps_fp32(i)) continue;
      if (is_weight_gradient(result) && sums_into_fp32(node)) continue;
      if (mixes && (is_weight_gradient(result) || is_only_stored_[result])) continue;
      if (arrays_ == ProductArrays::Wide) {
        const ValueId wide = graph_.nodes[place].outputs[i] = graph_.declare(graph_[result]).id();
        graph_.nodes.push_back({copy_, {wide}, {result}, node.origin});
      }
      graph_[result].type = half_;
    }
  }

  // A value has one copy in half precision, which its views share.
  ValueId narrowed(ValueId id) {
    if (is_half(id)) return id;
    if (const auto known = half_copies_.find(id); known != half_copies_.end()) return known->second;
    ValueId copy = 0;
    if (const auto view = views_.find(id); view != views_.end()) {
      copy = narrowed_view(view->second);
    } else {
      copy = graph_[id].half_address != nullptr ? stored_copy(id) : converted(id, half_);
    }
    return half_copies_[id] = copy;
  }

  ValueId narrowed_view(const Node& view) {
    Values inputs = graph_.values(view.inputs);
    inputs[0] = graph_.value(narrowed(view.inputs[0]));
    const ValueId result = graph_.add(view.op, inputs, graph_[view.outputs[0]].shape).id();
    graph_[result].type = half_;
    return result;
  }

  ValueId stored_copy(ValueId weights) {
    ValueInfo twin = graph_[weights];
    twin.type = half_;
    twin.address = std::exchange(twin.half_address, nullptr);
    return graph_.declare(std::move(twin)).id();
  }

  // These copies are not shared, or they would live on into the backward pass.
  ValueId widened(ValueId id) { return is_half(id) ? converted(id, DataType::Float32) : id; }

  ValueId converted(ValueId id, DataType type) {
    const ValueId result = graph_.add(copy_, {graph_.value(id)}, graph_[id].shape).id();
    graph_[result].type = type;
    return result;
  }

  Graph& graph_;
  DataType half_;
  ProductArrays arrays_;
  std::vector<ValueId> viewed_;
  std::vector<bool> is_only_stored_;
  std::shared_ptr<const Op> copy_ = std::make_shared<ElementwiseOp>(Function::Copy);
  std::unordered_map<ValueId, ValueId> half_copies_;
  std::unordered_map<ValueId, Node> views_;  // By their outputs.
};

}  // namespace

void choose_precision(Graph& graph, DataType half, ProductArrays arrays) {
  PrecisionChooser chooser(graph, half, arrays);
  for (Node& node : std::exchange(graph.nodes, {})) chooser.add(std::move(node));
  graph.origin = {};
  prune(graph);  // Of FP32 views whose readers now have views of a narrowed copy.
}

}  // namespace lockstep::inline graph
