#include "graph/ops/attention.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {

void compose_attention(Graph& graph, const std::function<bool(AttentionProblem)>& has_routine) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto* op = node.as<AttentionOp>();
    const Values inputs = op != nullptr ? graph.values(node.inputs) : Values();
    if (op == nullptr || (inputs[0].shape().count() > 0 && has_routine(op->problem()))) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    graph.origin = node.origin;
    op->composed(inputs);
    write_instead(graph, node.outputs[0]);
  }
  graph.origin = {};
}

}  // namespace lockstep::inline graph
