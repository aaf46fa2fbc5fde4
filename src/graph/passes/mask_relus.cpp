// A ReLU's gradient needs only the signs of the ReLU's result, so a bit mask can replace that
// result. If another gradient keeps the result anyway, no mask is made, since it would only add
// memory and a kernel.
#include "graph/ops/elementwise.h"
#include "graph/ops/relu_bitmask.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

// Whether the node is a ReLU's gradient, where(y, dy, 0), with y and dy of the same shape.
bool is_gate(const Graph& graph, const Node& node) {
  const auto* op = node.as<ElementwiseOp>();
  if (op == nullptr || op->function() != Function::Where) return false;
  const Shape& shape = graph[node.outputs[0]].shape;
  return graph[node.inputs[0]].shape == shape && graph[node.inputs[1]].shape == shape &&
         graph[node.inputs[2]].contents == std::vector{0.0F} && is_maskable(shape);
}

}  // namespace

void mask_relus(Graph& graph) {
  const std::vector<ValueId> viewed = viewed_values(graph);
  std::vector<int> backward_reads(graph.value_count());
  std::vector<bool> gates(graph.value_count());
  for (const Node& node : graph.nodes) {
    if (!node.origin.backward) continue;
    for (const ValueId input : node.inputs) ++backward_reads[viewed[input]];
    if (is_gate(graph, node)) gates[node.inputs[0]] = true;
  }

  std::unordered_map<ValueId, std::pair<Value, Layout>> masks;
  for (const Node& node : std::exchange(graph.nodes, {})) {
    graph.origin = node.origin;
    if (node.origin.backward && is_gate(graph, node) && masks.contains(node.inputs[0])) {
      const auto [mask, layout] = masks.at(node.inputs[0]);
      masked(graph.value(node.inputs[1]), mask, layout);
      write_instead(graph, node.outputs[0]);
      continue;
    }
    graph.nodes.push_back(node);
    // At this point, a result's layout is known only if its op requires a layout.
    if (node.origin.backward || node.outputs.empty() || !node.op->layout()) continue;
    if (const ValueId y = node.outputs[0]; gates[y] && backward_reads[y] == 1)
      masks[y] = {positive_mask(graph.value(y), *node.op->layout()), *node.op->layout()};
  }
  graph.origin = {};
}

}  // namespace lockstep::inline graph
