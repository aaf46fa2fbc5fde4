#include <algorithm>
#include <map>

#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {

void differentiate(Graph& graph, const std::vector<Seed>& seeds,
                   const std::vector<GradientStore>& wanted) {
  const std::vector<Node> forward = graph.nodes;
  std::vector<int> readers_left = read_counts(graph);

  Values gradients(graph.value_count());
  const auto contribute = [&](ValueId id, Value part) {
    gradients[id] = gradients[id] ? gradients[id] + part : part;
    if (ValueInfo& total = info(gradients[id]); total.gradient_of < 0) total.gradient_of = id;
  };

  std::multimap<ValueId, GradientStore> stores;
  for (const GradientStore& request : wanted) stores.emplace(request.value.id(), request);
  const auto complete = [&](ValueId id) {
    for (auto [at, end] = stores.equal_range(id); at != end; ++at) {
      const GradientStore& request = at->second;
      store(gradients[id] ? gradients[id] : graph.scalar(0), request.destination, request.mode);
    }
  };

  for (const Seed& seed : seeds) contribute(seed.value.id(), seed.gradient);
  for (ValueId id = 0; id < std::ssize(readers_left); ++id) {
    if (readers_left[id] == 0) complete(id);
  }
  for (auto node = forward.rbegin(); node != forward.rend(); ++node) {
    graph.origin = {node->origin.layer, true, node->origin.is_precise};
    Backward view{graph.values(node->inputs), graph.values(node->outputs), {}};
    for (const ValueId output : node->outputs) view.gradients.push_back(gradients[output]);
    if (std::ranges::any_of(view.gradients, &Value::operator bool)) {
      const Values parts = node->op->gradient(view);
      for (std::size_t i = 0; i < parts.size(); ++i) {
        if (parts[i]) contribute(node->inputs[i], parts[i]);
      }
    }
    for (const ValueId input : node->inputs) {
      if (--readers_left[input] == 0) complete(input);
    }
  }
  graph.origin = {};
}

}  // namespace lockstep::inline graph
