#include <algorithm>

#include "graph/passes/passes.h"

namespace lockstep::inline graph {

void prune(Graph& graph) {
  std::vector<bool> needed(graph.value_count());
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool is_read = std::ranges::any_of(node->outputs, [&](ValueId id) { return needed[id]; });
    if (!is_read && !node->has_effect()) continue;
    for (const ValueId input : node->inputs) needed[input] = true;
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

}  // namespace lockstep::inline graph
