#include "compiler/loss_divisors.h"

#include <algorithm>

#include "compiler/net_info.h"
#include "graph/ops/collective.h"
#include "graph/passes/passes.h"

namespace lockstep::inline compiler {
namespace {

// Tells what the data layers give from what the net computes.
class LabelOrigins {
 public:
  explicit LabelOrigins(const NetInfo& net)
      : net_(net), forward_(net.forward()), computed_leaves_(forward_.parameters) {
    for (const auto& [top, value] : forward_.given) {
      if (!net.is_host_data_layer(net.tops[top].layer)) host_results_.push_back(value);
    }
    computed_leaves_.insert(computed_leaves_.end(), host_results_.begin(), host_results_.end());
    for (const auto& [key, state] : forward_.states) computed_leaves_.push_back(state);
  }

  // Whether the batch alone gives this count of a loss layer.
  bool gives_count(int layer, Value count) const {
    const std::vector<bool> is_computed =
        dependents(computed_leaves_, [&](int other) { return other != layer && computes(other); });
    if (is_computed[count.id()]) return false;
    const auto value_of = [&](int top) { return forward_.tops[top].value.id(); };
    const std::vector<int>& bottoms = net_.bottoms_of[layer];
    if (bottoms.size() != 1)
      return std::ranges::any_of(bottoms, [&](int top) { return !is_computed[value_of(top)]; });
    // A loss without labels counts by its bottom's shape, which a host layer may choose as it runs.
    return !dependents(host_results_, [](int) { return false; })[value_of(bottoms[0])];
  }

 private:
  bool computes(int layer) const {
    // Labels that layers have only picked or rearranged are still those of their data layer.
    const Copying copies = traits_of(net_.description.layers[layer].config).copies;
    return !net_.bottoms_of[layer].empty() &&
           (copies == Copying::Nothing || copies == Copying::Resampled);
  }

  // By value: whether it depends on one of `leaves`, or on a node of a chosen layer.
  std::vector<bool> dependents(const Values& leaves,
                               const std::function<bool(int)>& is_chosen) const {
    std::vector<bool> depends(forward_.graph.value_count());
    for (const Value leaf : leaves) depends[leaf.id()] = true;
    for (const Node& node : forward_.graph.nodes) {
      const bool own = is_chosen(node.origin.layer) ||
                       std::ranges::any_of(node.inputs, [&](ValueId id) { return depends[id]; });
      for (const ValueId output : node.outputs) depends[output] = own;
    }
    return depends;
  }

  const NetInfo& net_;
  const ForwardGraph& forward_;
  Values host_results_;
  Values computed_leaves_;  // The host's results, the parameters and the recurrent states.
};

bool is_loss_layer(const proto::LayerParameter& layer) {
  return traits_of(layer).role == LayerRole::Loss || has_loss_weight(layer);
}

bool batch_shapes_vary(const NetInfo& net) {
  const auto brings_data = [&](const auto& host) { return net.is_host_data_layer(host.first); };
  return net.shapes_vary() || net.packing() || !net.forward().inputs.empty() ||
         std::ranges::any_of(net.hosts, brings_data);
}

// Unlike prune, it also drops nodes with effects, such as on running statistics.
void keep_nodes_behind(Graph& graph, const Values& results) {
  std::vector<bool> is_needed(graph.value_count());
  for (const Value result : results) is_needed[result.id()] = true;
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) { return is_needed[id]; })) continue;
    for (const ValueId input : node->inputs) is_needed[input] = true;
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

void release_unread_values(Graph& graph) {
  std::vector<bool> is_read(graph.value_count());
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) is_read[input] = true;
  }
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if (!is_read[id] && graph[id].storage == Storage::Persistent)
      graph[id].storage = Storage::External;
  }
}

}  // namespace

bool counts_labels(const NetInfo& net, int layer) {
  const auto count = net.forward().counts.find({layer, 0});
  return count != net.forward().counts.end() && info(count->second).contents.empty() &&
         LabelOrigins(net).gives_count(layer, count->second);
}

LossDivisors::LossDivisors(const NetInfo& net) {
  if (!net.accumulates()) return;
  const LabelOrigins origins(net);
  const bool shapes_vary = batch_shapes_vary(net);
  for (const auto& [site, count] : net.forward().counts) {
    const int layer = site.first;
    const bool may_vary = shapes_vary || info(count).contents.empty();
    if (!may_vary || !is_loss_layer(net.description.layers[layer].config) ||
        !origins.gives_count(layer, count))
      continue;
    counts_[site] = {std::exchange(floats_, floats_ + count.shape().count()), count.shape()};
    needed_layers_.insert(layer);
  }
  for (int layer = static_cast<int>(net.bottoms_of.size()) - 1; layer >= 0; --layer) {
    if (!needs_layer(layer)) continue;
    for (const int bottom : net.bottoms_of[layer]) needed_layers_.insert(net.tops[bottom].layer);
  }
}

bool LossDivisors::has_loss(int layer) const {
  return std::ranges::any_of(counts_, [&](const auto& own) { return own.first.first == layer; });
}

Value LossDivisors::count_like(Value own, MeanSite site, float* sums) const {
  const auto& [offset, shape] = counts_.at(site);
  if (own.shape() != shape) {
    fail("its count was {} and is now {}. With iter_size, a loss's count must keep its shape.",
         shape, own.shape());
  }
  return own.graph().external(sums + offset, shape);
}

void LossDivisors::reduce_to_counting(ForwardGraph& source, float* sums) const {
  Graph& graph = source.graph;
  Values own;
  for (const auto& [site, count] : counts_) own.push_back(source.counts.at(site));
  keep_nodes_behind(graph, own);
  // A bad label goes unreported here, since the real pass meets it again.
  info(source.faults.raised).storage = info(source.faults.detail).storage = Storage::Persistent;

  graph.origin = {.layer = counts_.begin()->first.first};
  const Value all = graph.external(sums, {floats_});
  store(graph.scalar(0), all);
  graph.nodes.back().run_on = RunOn::FirstPass;
  for (auto count = own.begin(); const auto& [site, place] : counts_) {
    store(*count, count_like(*count, site, sums), StoreMode::Accumulate);
    ++count;
  }
  if (graph.ranks() > 1) {
    store(all_reduce(all), all);
    for (Node& node : std::span(graph.nodes).last(2)) node.run_on = RunOn::LastPass;
  }
  decompose(graph);
  choose_layouts(graph, true);
  release_unread_values(graph);
}

}  // namespace lockstep::inline compiler
