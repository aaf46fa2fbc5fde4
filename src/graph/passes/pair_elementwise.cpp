#include "graph/ops/elementwise.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {

void pair_elementwise(Graph& graph) {
  const std::vector<int> readers = sole_readers(graph);
  // A pair's first node moves down to the second node, but must not move past a write to its
  // operands.
  std::vector<int> writers(graph.value_count(), -1);
  int last_effect = -1;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    Node& second = graph.nodes[i];
    if (second.has_effect()) last_effect = i;
    if (second.as<ElementwiseOp>() == nullptr) continue;
    const ValueId result = second.outputs[0];
    const auto link = std::ranges::find_if(second.inputs, [&](ValueId id) {
      return writers[id] > last_effect && readers[id] == i &&
             graph[id].shape == graph[result].shape;
    });
    if (link == second.inputs.end()) {
      // A conversion that only rounds would have no effect in a pair.
      const bool rounds = second.as<ElementwiseOp>()->function() == Function::Copy &&
                          graph[result].type != DataType::Float32;
      if (!rounds) writers[result] = i;
      continue;
    }
    Node first = std::exchange(graph.nodes[writers[*link]], {});
    second.op = std::make_shared<ElementwisePairOp>(first.as<ElementwiseOp>()->function(),
                                                    second.as<ElementwiseOp>()->function(),
                                                    static_cast<int>(link - second.inputs.begin()));
    second.inputs.erase(link);
    second.inputs.insert(second.inputs.begin(), first.inputs.begin(), first.inputs.end());
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace lockstep::inline graph
