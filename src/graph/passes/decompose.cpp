#include <algorithm>
#include <span>

#include "graph/passes/passes.h"

namespace lockstep::inline graph {

void decompose(Graph& graph) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto* op = node.as<CompositeOp>();
    if (op == nullptr) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    graph.origin = node.origin;
    const std::size_t first = graph.nodes.size();
    const Values results = op->decompose(graph.values(node.inputs));
    for (Node& part : std::span(graph.nodes).subspan(first)) {
      for (std::size_t i = 0; i < results.size(); ++i) {
        std::ranges::replace(part.inputs, results[i].id(), node.outputs[i]);
        std::ranges::replace(part.outputs, results[i].id(), node.outputs[i]);
      }
    }
  }
  graph.origin = {};
}

}  // namespace lockstep::inline graph
