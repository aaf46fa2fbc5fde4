// A node's level is the longest chain of collectives before it, so the collectives of one level do
// not depend on one another. Its all-reduces go as one, where the last of them stood, and whatever
// needs them waits until then. All this follows from the net alone, so every rank merges alike.
#include <algorithm>
#include <map>
#include <numeric>

#include "graph/ops/collective.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

// Past this, an exchange takes longer than its start.
constexpr Index kMostMergedElements = 1 << 15;

// For each node, those that must run before it. All that touch a value that one of them modifies
// keep their order.
std::vector<std::vector<int>> predecessors_of(const Graph& graph) {
  const std::vector<ValueId> viewed = viewed_values(graph);
  const std::vector<bool> is_modified = modified_values(graph);
  std::vector<std::vector<int>> predecessors(graph.nodes.size());
  std::vector<int> latest(graph.value_count(), -1);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const ValueId input : graph.nodes[i].inputs) {
      const ValueId id = is_modified[input] ? viewed[input] : input;
      if (latest[id] >= 0 && latest[id] != i) predecessors[i].push_back(latest[id]);
      if (is_modified[id]) latest[id] = i;
    }
    for (const ValueId output : graph.nodes[i].outputs) latest[output] = i;
  }
  return predecessors;
}

}  // namespace

void merge_collectives(Graph& graph) {
  const std::vector<std::vector<int>> predecessors = predecessors_of(graph);
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  const int count = static_cast<int>(nodes.size());
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);

  std::vector<int> levels(count);
  std::map<std::tuple<int, DataType, bool>, std::vector<int>> groups;
  for (int i = 0; i < count; ++i) {
    for (const int before : predecessors[i])
      levels[i] = std::max(levels[i], levels[before] + (nodes[before].op->is_collective() ? 1 : 0));
    if (!is_all_reduce(nodes[i])) continue;
    if (const ValueInfo& sum = graph[nodes[i].outputs[0]]; sum.shape.count() <= kMostMergedElements)
      groups[{levels[i], sum.type, nodes[i].origin.backward}].push_back(i);
  }

  // The last of a group stands for all of it.
  std::vector<int> leaders = order;
  std::vector<Values> operands(count);
  std::vector<Values> totals(count);
  for (const auto& [key, members] : groups) {
    for (const int member : members) {
      leaders[member] = members.back();
      operands[members.back()].push_back(graph.value(nodes[member].inputs[0]));
      totals[members.back()].push_back(graph.value(nodes[member].outputs[0]));
    }
  }

  std::vector<int> times = order;
  std::ranges::stable_sort(order, {}, [&](int i) { return levels[i]; });
  for (const int i : order) {
    int& time = times[leaders[i]];
    for (const int before : predecessors[i]) time = std::max(time, times[leaders[before]]);
  }
  std::ranges::stable_sort(order, {}, [&](int i) { return times[i]; });

  for (const int i : order) {
    graph.origin = nodes[i].origin;
    if (operands[i].size() > 1) {
      all_reduce_together(operands[i], totals[i]);
    } else if (leaders[i] == i) {
      graph.nodes.push_back(nodes[i]);
    }
  }
  graph.origin = {};
}

}  // namespace lockstep::inline graph
