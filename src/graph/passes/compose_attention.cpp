#include "graph/ops/attention.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {

void compose_attention(Graph& graph, const std::function<bool(AttentionProblem)>& has_routine,
                       bool needs_masks) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto* op = node.as<AttentionOp>();
    if (op == nullptr) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    const Values inputs = graph.values(node.inputs);
    AttentionProblem problem = op->problem();
    problem.has_mask = problem.has_key_ranges && needs_masks;
    const bool is_fused = inputs[0].shape().count() > 0 && has_routine(problem);
    if (is_fused && !problem.has_mask) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    graph.origin = node.origin;
    is_fused ? op->masked(inputs) : op->composed(inputs);
    write_instead(graph, node.outputs[0]);
  }
  graph.origin = {};
}

}  // namespace lockstep::inline graph
