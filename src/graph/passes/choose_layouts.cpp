#include <unordered_map>

#include "graph/ops/elementwise.h"
#include "graph/ops/view.h"
#include "graph/passes/passes.h"

namespace lockstep::inline graph {
namespace {

// The layout for an op that accepts any. A gradient takes the layout of its value, and any other
// result takes the layout of a computed operand.
Layout preferred_layout(const Graph& graph, const Node& node, const ValueInfo& output) {
  if (output.gradient_of >= 0) return graph[output.gradient_of].layout;
  for (const ValueId id : node.inputs) {
    const ValueInfo& input = graph[id];
    if (input.shape.rank() == output.shape.rank() && !layouts_coincide(input.shape)) {
      return input.layout;
    }
  }
  return node.inputs.empty() ? Layout::Plain : graph[node.inputs[0]].layout;
}

// The layout, if any, in which the output of a transposition is its input's memory as it stands.
std::optional<Layout> layout_as_view(const Graph& graph, const Node& node) {
  const auto* op = node.as<MapOp>();
  if (op == nullptr || node.as<ElementwiseOp>() != nullptr) return std::nullopt;
  const ValueInfo& input = graph[node.inputs[0]];
  ValueInfo output = graph[node.outputs[0]];
  if (input.type != output.type || input.shape.count() != output.shape.count() ||
      input.storage != Storage::Transient)
    return std::nullopt;
  for (const Layout layout : {Layout::Plain, Layout::ChannelsLast}) {
    output.layout = layout;
    if (op->indexing(input, output.shape).strides == Indexing(output).strides) return layout;
  }
  return std::nullopt;
}

}  // namespace

void choose_layouts(Graph& graph, bool propagate) {
  // There are two layouts, so a value has at most one copy.
  std::unordered_map<ValueId, ValueId> copies;
  const auto copy_in_layout = [&](ValueId id, Layout layout, const Node& reader) {
    if (graph[id].has_layout(layout)) return id;
    const auto [copy, is_new] = copies.try_emplace(id);
    if (is_new) {
      graph.origin = reader.origin;
      const auto op = std::make_shared<ElementwiseOp>(Function::Copy);
      copy->second = graph.add(op, {graph.value(id)}, graph[id].shape).id();
      graph[copy->second].layout = layout;
      graph[copy->second].type = graph[id].type;
    }
    return copy->second;
  };

  for (Node& node : std::exchange(graph.nodes, {})) {
    const std::optional<Layout> needed = node.op->layout();
    if (needed) {
      for (ValueId& input : node.inputs) input = copy_in_layout(input, *needed, node);
    }
    for (const ValueId id : node.outputs) {
      ValueInfo& output = graph[id];
      if (needed) {
        output.layout = *needed;
      } else if (node.op->keeps_layout()) {
        output.layout = graph[node.inputs[0]].layout;
      } else if (propagate) {
        const std::optional<Layout> as_view = layout_as_view(graph, node);
        output.layout = as_view ? *as_view : preferred_layout(graph, node, output);
        if (as_view) node.op = std::make_shared<ViewOp>();
      }
    }
    graph.nodes.push_back(std::move(node));
  }
  graph.origin = {};
}

}  // namespace lockstep::inline graph
