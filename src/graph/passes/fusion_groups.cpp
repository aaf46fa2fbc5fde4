#include "graph/passes/fusion_groups.h"

#include <iterator>

#include "graph/passes/rewriting.h"

namespace lockstep::inline graph {
namespace {

std::vector<int> sorted_union(std::span<const int> a, std::span<const int> b) {
  std::vector<int> both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

}  // namespace

FusionGroups::FusionGroups(Graph& graph)
    : graph_(graph),
      viewed_(take_out_views(graph)),
      builder_(graph, viewed_),
      producers_(graph.value_count(), -1),
      readers_(graph.value_count()),
      writers_(graph.value_count()) {
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    const std::vector<ValueId>& outputs = graph.nodes[i].outputs;
    groups_.push_back({{i}, i});
    group_of_.push_back(i);
    if (builder_.is_fusible(i)) groups_[i].kernel = builder_.build(groups_[i].nodes, outputs);
    for (const ValueId input : inputs_of(i)) readers_[input].push_back(i);
    for (const ValueId output : outputs) producers_[output] = i;
  }
  find_writers();
  // A custom gradient's second input has lost its reader with the views.
  for (int i = size() - 1; i >= 0; --i) drop_unread(graph.nodes[i].outputs);
}

std::vector<ValueId> FusionGroups::take_out_views(Graph& graph) {
  std::vector<ValueId> viewed = viewed_values(graph);
  std::erase_if(graph.nodes, [](const Node& node) { return node.op->is_view(); });
  return viewed;
}

// External values may overlap, as a weight does with the slice of the arena that an update writes.
void FusionGroups::find_writers() {
  const auto start_of = [&](ValueId id) { return std::bit_cast<Index>(graph_[id].address); };
  std::vector<ValueId> external;
  for (ValueId id = 0; id < graph_.value_count(); ++id) {
    const auto is_fused = [&](int group) { return groups_[group].kernel.has_value(); };
    if (graph_[id].storage == Storage::External && std::ranges::any_of(readers_[id], is_fused))
      external.push_back(id);
  }
  std::ranges::sort(external, {}, start_of);
  std::vector<Index> reaches;  // The farthest end of each value and those before it.
  for (const ValueId id : external)
    reaches.push_back(
        std::max(start_of(id) + graph_[id].bytes(), reaches.empty() ? 0 : reaches.back()));

  for (int i = 0; i < std::ssize(graph_.nodes); ++i) {
    const Node& node = graph_.nodes[i];
    for (int k = 0; k < std::ssize(node.inputs); ++k) {
      // A constant stands in for an array that an op does without.
      if (!node.op->modifies(k) || graph_[node.inputs[k]].is_constant()) continue;
      const ValueId written = viewed_[node.inputs[k]];
      writers_[written].push_back(i);
      if (graph_[written].storage != Storage::External) continue;
      const Index start = start_of(written), end = start + graph_[written].bytes();
      for (auto other =
               external.begin() + (std::ranges::upper_bound(reaches, start) - reaches.begin());
           other != external.end() && start_of(*other) < end; ++other) {
        if (start_of(*other) + graph_[*other].bytes() > start) writers_[*other].push_back(i);
      }
    }
  }
}

std::vector<int> FusionGroups::in_order() const {
  std::vector<int> order;
  for (int node = 0; node < size(); ++node) {
    const Group& group = groups_[group_of_[node]];
    if (group.position == node && !group.nodes.empty()) order.push_back(group_of_[node]);
  }
  return order;
}

std::vector<ValueId> FusionGroups::inputs_of(int group) const {
  if (groups_[group].nodes.empty()) return {};
  if (groups_[group].kernel) return groups_[group].kernel->inputs;
  std::vector<ValueId> inputs;
  for (const ValueId input : graph_.nodes[group].inputs) inputs.push_back(viewed_[input]);
  return inputs;
}

bool FusionGroups::has_inputs_at(std::span<const int> nodes, std::span<const ValueId> inputs,
                                 int position) const {
  for (const ValueId input : inputs) {
    if (producers_[input] >= 0 && groups_[group_of_[producers_[input]]].position > position)
      return false;
  }
  for (const int node : nodes) {
    for (const ValueId input : graph_.nodes[node].inputs) {
      const std::vector<int>& writers = writers_[viewed_[input]];
      if (std::ranges::lower_bound(writers, node) != std::ranges::lower_bound(writers, position))
        return false;
    }
  }
  return true;
}

void FusionGroups::set_kernel(int group, std::optional<FusedKernel> kernel) {
  for (const ValueId input : inputs_of(group)) {
    // The most recent readers are the ones that change.
    std::vector<int>& readers = readers_[input];
    readers.erase(std::find(readers.rbegin(), readers.rend(), group).base() - 1);
  }
  groups_[group].kernel = std::move(kernel);
  if (!groups_[group].kernel) groups_[group].nodes.clear();
  for (const ValueId input : inputs_of(group)) readers_[input].push_back(group);
}

bool FusionGroups::merge(int group, int other) {
  const Group &a = groups_[group], &b = groups_[other];
  std::vector<ValueId> outputs;
  int first_reader = size();
  for (const Group* part : {&a, &b}) {
    for (const ValueId output : part->kernel->outputs) {
      for (const int reader : readers_[output]) {
        if (reader == group || reader == other) continue;
        first_reader = std::min(first_reader, groups_[reader].position);
        if (outputs.empty() || outputs.back() != output) outputs.push_back(output);
      }
    }
  }
  std::vector<int> nodes = sorted_union(a.nodes, b.nodes);
  std::optional<FusedKernel> kernel = builder_.build(nodes, outputs);
  if (!kernel) return false;

  const auto [early, late] = std::minmax(a.position, b.position);
  const bool can_sink = late < first_reader && has_inputs_at(nodes, kernel->inputs, late);
  if (!can_sink && !has_inputs_at(nodes, kernel->inputs, early)) return false;
  groups_[group].position = can_sink ? late : early;
  for (const int node : b.nodes) group_of_[node] = group;
  groups_[group].nodes = std::move(nodes);
  set_kernel(group, std::move(kernel));
  set_kernel(other, std::nullopt);
  return true;
}

bool FusionGroups::add_copies(int group, std::span<const int> copies) {
  std::vector<int> nodes = sorted_union(groups_[group].nodes, copies);
  std::optional<FusedKernel> kernel = builder_.build(nodes, groups_[group].kernel->outputs);
  if (!kernel || !has_inputs_at(nodes, kernel->inputs, groups_[group].position)) return false;
  const std::vector<ValueId> earlier_inputs = inputs_of(group);
  groups_[group].nodes = std::move(nodes);
  set_kernel(group, std::move(kernel));
  drop_unread(earlier_inputs);
  return true;
}

void FusionGroups::drop_unread(std::vector<ValueId> values) {
  while (!values.empty()) {
    const ValueId value = values.back();
    values.pop_back();
    if (producers_[value] < 0 || !readers_[value].empty()) continue;
    const int group = group_of_[producers_[value]];
    if (!groups_[group].kernel) continue;
    std::vector<ValueId> outputs = groups_[group].kernel->outputs;
    if (std::erase(outputs, value) == 0) continue;
    std::optional<FusedKernel> kernel;
    if (!outputs.empty()) {
      kernel = builder_.build(groups_[group].nodes, outputs);
      if (!kernel) continue;
    }
    std::ranges::copy(inputs_of(group), std::back_inserter(values));
    set_kernel(group, std::move(kernel));
  }
}

}  // namespace lockstep::inline graph
