#include <span>
#include <unordered_map>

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
    std::unordered_map<ValueId, ValueId> outputs;  // By result.
    for (std::size_t i = 0; i < results.size(); ++i)
      outputs.emplace(results[i].id(), node.outputs[i]);
    for (Node& part : std::span(graph.nodes).subspan(first)) {
      for (auto* values : {&part.inputs, &part.outputs}) {
        for (ValueId& id : *values) id = outputs.contains(id) ? outputs[id] : id;
      }
    }
  }
  graph.origin = {};
}

}  // namespace lockstep::inline graph
