#include "graph/ops/elementwise.h"
#include "graph/ops/take.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {

void add_picks_in_place(Graph& graph) {
  const std::vector<int> readers = sole_readers(graph);
  for (Node& picks : graph.nodes) {
    if (!adds_picks_to_zeros(picks) || readers[picks.outputs[0]] < 0) continue;
    const ValueId table = picks.outputs[0];
    Node& next = graph.nodes[readers[table]];
    const auto* op = next.as<ElementwiseOp>();
    if (op == nullptr || op->function() != Function::Add) continue;
    // Only a weight's gradient is sure to be in FP32, as the table must be.
    const ValueId value = graph[next.outputs[0]].gradient_of;
    const ValueId other = next.inputs[next.inputs[0] == table ? 1 : 0];
    if (value < 0 || graph[value].storage != Storage::External ||
        graph[other].shape != graph[table].shape)
      continue;
    picks.inputs.push_back(other);
    picks.outputs = next.outputs;
    next = std::exchange(picks, {});
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace lockstep::inline graph
