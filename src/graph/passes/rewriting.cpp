#include "graph/passes/rewriting.h"

#include <numeric>

namespace lockstep::inline graph {

std::vector<int> read_counts(const Graph& graph) {
  std::vector<int> counts(graph.value_count());
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) ++counts[input];
  }
  return counts;
}

std::vector<int> sole_readers(const Graph& graph) {
  constexpr int kNone = -1;
  constexpr int kSeveral = -2;
  std::vector<int> readers(graph.value_count(), kNone);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const ValueId input : graph.nodes[i].inputs)
      readers[input] = readers[input] == kNone ? i : kSeveral;
  }
  return readers;
}

std::vector<ValueId> viewed_values(const Graph& graph) {
  std::vector<ValueId> viewed(graph.value_count());
  std::iota(viewed.begin(), viewed.end(), 0);
  for (const Node& node : graph.nodes) {
    if (node.op->is_view()) viewed[node.outputs[0]] = viewed[node.inputs[0]];
  }
  return viewed;
}

std::vector<bool> modified_values(const Graph& graph) {
  const std::vector<ValueId> viewed = viewed_values(graph);
  std::vector<bool> is_modified(graph.value_count());
  for (const Node& node : graph.nodes) {
    for (int k = 0; k < std::ssize(node.inputs); ++k) {
      if (node.op->modifies(k)) is_modified[viewed[node.inputs[k]]] = true;
    }
  }
  for (ValueId id = 0; id < graph.value_count(); ++id) is_modified[id] = is_modified[viewed[id]];
  return is_modified;
}

const ProductOp* product_of(const Node& node) {
  const auto* fused = node.as<FusedProductOp>();
  return fused != nullptr ? fused->product().get() : node.as<ProductOp>();
}

void write_instead(Graph& graph, ValueId result) { graph.nodes.back().outputs[0] = result; }

}  // namespace lockstep::inline graph
