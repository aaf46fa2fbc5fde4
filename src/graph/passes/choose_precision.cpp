#include <unordered_map>

#include "graph/ops/elementwise.h"
#include "graph/passes/passes.h"

namespace lockstep::inline graph {
namespace {

class PrecisionChooser {
 public:
  PrecisionChooser(Graph& graph, DataType half, bool is_native)
      : graph_(graph), half_(half), is_native_(is_native) {}

  void add(Node node) {
    graph_.origin = node.origin;
    if (node.op->is_matmul_operand(0) && !node.origin.is_precise)
      return add_product(std::move(node));
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (!node.op->takes_half(i)) node.inputs[i] = widened(node.inputs[i]);
    }
    if (node.op->is_view()) {
      graph_[node.outputs[0]].type = graph_[node.inputs[0]].type;
    } else if (gives_half(node)) {
      graph_[node.outputs[0]].type = half_;
    }
    graph_.nodes.push_back(std::move(node));
  }

 private:
  bool is_half(ValueId id) const { return graph_[id].type == half_; }

  // A result is in half precision if an input is, and all FP32 inputs are weights or constants.
  // Other FP32 inputs may be indices, so they keep the result in FP32. The gradient of a
  // half-precision value is in half precision either way.
  bool gives_half(const Node& node) const {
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
    const ValueId value = graph_[node.outputs[0]].gradient_of;
    // A weight's gradient sums many terms.
    if (value >= 0 && graph_[value].is_replicated()) return false;
    return (has_half && !has_wide_data) || (value >= 0 && is_half(value));
  }

  // A device without half-precision products gets the same rounded numbers, in FP32.
  void add_product(Node node) {
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      ValueId& input = node.inputs[i];
      const bool is_matmul_operand = node.op->is_matmul_operand(i);
      if (is_matmul_operand) input = narrowed(input);
      if (!is_native_ || !(is_matmul_operand || node.op->takes_half(i))) input = widened(input);
    }
    const std::size_t place = graph_.nodes.size();
    graph_.nodes.push_back(node);
    for (int i = 0; i < node.op->product_count(); ++i) {
      const ValueId result = node.outputs[i];
      if (!is_native_) {
        const ValueId wide = graph_.nodes[place].outputs[i] = graph_.declare(graph_[result]).id();
        graph_.nodes.push_back({copy_, {wide}, {result}, node.origin});
      }
      graph_[result].type = half_;
    }
  }

  ValueId narrowed(ValueId id) {
    if (is_half(id)) return id;
    const auto [known, is_new] = half_copies_.try_emplace(id);
    if (!is_new) return known->second;
    if (graph_[id].half_address == nullptr) return known->second = converted(id, half_);
    ValueInfo twin = graph_[id];
    twin.type = half_;
    twin.address = std::exchange(twin.half_address, nullptr);
    return known->second = graph_.declare(std::move(twin)).id();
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
  bool is_native_;
  std::shared_ptr<const Op> copy_ = std::make_shared<ElementwiseOp>(Function::Copy);
  std::unordered_map<ValueId, ValueId> half_copies_;
};

}  // namespace

void choose_precision(Graph& graph, DataType half, bool is_native) {
  PrecisionChooser chooser(graph, half, is_native);
  for (Node& node : std::exchange(graph.nodes, {})) chooser.add(std::move(node));
  graph.origin = {};
}

}  // namespace lockstep::inline graph
