#include "compiler/sample_trace.h"

#include <cmath>

namespace lockstep::inline compiler {
namespace {

using enum SampleLayout::Kind;

std::span<const Node> nodes_of_layer(const Graph& graph, int layer) {
  return std::ranges::equal_range(graph.nodes, layer, {},
                                  [](const Node& node) { return node.origin.layer; });
}

// Without a global batch, DummyData keeps the size that its file gives it, so only an Input counts.
Index samples_of_graph(const NetInfo& net, const ForwardGraph& graph) {
  if (!net.options.batch_is_global()) return graph.inputs.begin()->second.shape()[0];
  return graph.batch ? graph.batch->count : 0;
}

// The counts that a layer gives to mean_over_ranks as plain numbers.
std::vector<double> constant_divisors(const Graph& graph, int layer) {
  std::vector<double> divisors;
  for (const Node& node : nodes_of_layer(graph, layer)) {
    if (node.op->is_collective() && graph[node.inputs[0]].contents.size() == 1)
      divisors.push_back(graph[node.inputs[0]].contents[0]);
  }
  return divisors;
}

}  // namespace

SampleTrace::SampleTrace(const NetInfo& net, const ForwardGraph* resized)
    : net_(net),
      graph_(net.forward()),
      resized_(resized),
      samples_(samples_of_graph(net, graph_)),
      resized_samples_(resized != nullptr ? samples_of_graph(net, *resized) : 0),
      layouts_(graph_.graph.value_count()) {
  const int layers = static_cast<int>(net.description.layers.size());
  for (int layer = 0; layer < layers; ++layer) {
    const std::vector<int>& bottoms = net_.bottoms_of[layer];
    const auto is_from_user = [&](int top) { return from_user_[net_.tops[top].layer]; };
    from_user_.push_back(is_users_code(layer) || std::ranges::any_of(bottoms, is_from_user));
    if (traits(layer).is_recurrent) is_time_major_ |= is_users_code(net_.tops[bottoms[1]].layer);
  }
  // A state starts as zeros, and then each stream gets back what it left.
  for (const auto& [key, state] : graph_.states) layouts_[state.id()] = SampleLayout::shared(true);
  for (int layer = 0; layer < layers; ++layer) trace_layer(layer);
}

SampleLayout SampleTrace::of(Value value) const {
  if (const auto& known = layouts_[value.id()]) return *known;
  return !info(value).is_replicated() ? SampleLayout() : SampleLayout::shared();
}

SampleLayout SampleTrace::of_rows(const Blob& blob) const {
  SampleLayout layout = of(blob.value);
  if (layout.kind != Separate || layout.is_in_order(blob.value.shape(), samples_)) return layout;
  return SampleLayout::mixed(Mixing::Order, blob.layer);
}

LayerTraits SampleTrace::traits(int layer) const {
  return traits_of(net_.description.layers[layer].config);
}

Value SampleTrace::bottom(int layer, int index) const {
  return graph_.tops[net_.bottoms_of[layer][index]].value;
}

// Such code knows which samples its rank has. The predictor fills an Input with whatever comes
// next.
bool SampleTrace::is_users_code(int layer) const {
  return net_.hosts.contains(layer) ||
         (traits(layer).role == LayerRole::Input && net_.options.batch_is_global());
}

void SampleTrace::trace_layer(int layer) {
  const std::vector<int>& tops = net_.tops_of[layer];
  for (int index = 0; index < std::ssize(tops); ++index) {
    const Blob& top = graph_.tops[tops[index]];
    if (!layouts_[top.value.id()]) layouts_[top.value.id()] = declared_layout(layer, index);
    if (!top.mix) continue;
    for (const Value part : {top.mix->partner_labels, top.mix->own_share})
      layouts_[part.id()] = SampleLayout::by_rows(part.shape(), samples_);
  }
  const bool is_divided_well = divisors_follow_batch(layer);
  for (const Node& node : nodes_of_layer(graph_.graph, layer)) {
    trace_node(node);
    if (is_divided_well || node.outputs.empty()) continue;
    SampleLayout& result = *layouts_[node.outputs[0]];
    if (result.kind == Summed && result.layer == layer)
      result = SampleLayout::mixed(Mixing::Divisor, layer);
  }
  for (const int top : tops) {
    const Blob& blob = graph_.tops[top];
    SampleLayout layout = of(blob.value);
    if (layout.kind == Summed && !blob.is_partial()) layout.kind = Mixed;
    if (counts_samples(top)) layout = SampleLayout::mixed(Mixing::Combination, layer);
    if (!follows_batch(top)) layout = SampleLayout::mixed(Mixing::FixedSize, layer);
    layouts_[blob.value.id()] = layout;
  }
}

// For the tops whose ops do not tell where their samples lie.
std::optional<SampleLayout> SampleTrace::declared_layout(int layer, int index) const {
  const Blob& top = graph_.tops[net_.tops_of[layer][index]];
  const LayerTraits own = traits(layer);
  if (net_.bottoms_of[layer].empty()) return of_data(layer, top.value);
  if (net_.hosts.contains(layer)) return of_host_top(layer, top);
  if (own.reads_regions && from_user_[net_.tops[net_.bottoms_of[layer][1]].layer])
    return of_host_top(layer, top);
  if (graph_.graph.ranks() == 1 || own.exchange == Exchange::None) return std::nullopt;

  // Rows that are out of order are gathered in an order that depends on the ranks. So they stay
  // apart, and later layers may still only treat each by itself.
  const Value from = bottom(layer, index);
  SampleLayout layout = of(from);
  if (layout.kind == Mixed) return layout;
  if (layout.kind == Separate && !layout.is_in_order(from.shape(), samples_))
    return from.shape() == top.value.shape() ? layout : SampleLayout();
  return own.exchange == Exchange::Gather ? SampleLayout::shared()
                                          : SampleLayout::by_rows(top.value.shape(), samples_);
}

SampleLayout SampleTrace::of_data(int layer, Value top) const {
  if (info(top).is_replicated()) return SampleLayout::shared();
  if (traits(layer).role == LayerRole::Synthetic && !net_.options.batch_is_global())
    return SampleLayout::shared(true);
  // Nothing says how the user's code has laid out a blob that lacks a row for each sample.
  const bool has_row_each = !is_time_major_ && top.shape().rank() > 0 && top.shape()[0] == samples_;
  if (is_users_code(layer) && !has_row_each) return {};
  return SampleLayout::by_rows(top.shape(), samples_);
}

// What the user's code does is unknown. It is trusted to keep the samples apart, and a top with as
// many rows as a bottom to have them in the same order.
SampleLayout SampleTrace::of_host_top(int layer, const Blob& top) const {
  const Shape& shape = top.value.shape();
  SampleLayout result = !info(top.value).is_replicated() ? SampleLayout() : SampleLayout::shared();
  for (const int place : net_.bottoms_of[layer]) {
    const Value from = graph_.tops[place].value;
    SampleLayout layout = of(from);
    if (layout.kind == Mixed || (layout.kind == Summed && graph_.graph.ranks() == 1)) return layout;
    if (net_.hosts.contains(layer) && !top.is_partial() && layout.kind == Separate &&
        layout.axis == 0 && shape.rank() > 0 && shape.count() > 0 && shape[0] == from.shape()[0])
      result = layout;
  }
  return result;
}

// Each sample draws the numbers of its rows, which are taken to be in order.
SampleLayout SampleTrace::of_random(int layer, Value numbers) const {
  if (info(numbers).is_replicated()) return SampleLayout::shared();
  if (!net_.bottoms_of[layer].empty()) {
    const Value x = bottom(layer, 0);
    SampleLayout layout = of(x);
    if (layout.kind == Unknown || layout.kind == Mixed) return layout;
    if (layout.kind == Shared && !info(x).is_replicated()) return SampleLayout::shared(true);
    if (layout.kind == Separate && !layout.is_in_order(x.shape(), samples_))
      return SampleLayout::mixed(Mixing::Randomness, layer);
  }
  return SampleLayout::by_rows(numbers.shape(), samples_);
}

void SampleTrace::trace_node(const Node& node) {
  Graph& graph = graph_.loss.graph();
  std::vector<SampleLayout> inputs;
  for (const ValueId input : node.inputs) inputs.push_back(of(graph.value(input)));
  const std::vector<SampleLayout> outputs =
      inputs.empty() ? std::vector{of_random(node.origin.layer, graph.value(node.outputs[0]))}
                     : propagate_samples(graph, node, inputs, samples_);
  // Where the user's code makes each rank's batch, the rows that a Reshape joins are one sample of
  // its own, such as the frames of a clip.
  const bool user_makes_batch = net_.options.batch_is_global() && graph_.batch_size == 0;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const bool is_joined = outputs[i].kind == Mixed && outputs[i].mixing == Mixing::Reshape;
    std::optional<SampleLayout>& layout = layouts_[node.outputs[i]];
    if (!layout) layout = is_joined && user_makes_batch ? SampleLayout() : outputs[i];
  }
}

bool SampleTrace::follows_batch(int top) const {
  const Value value = graph_.tops[top].value;
  const SampleLayout layout = of(value);
  if (resized_ == nullptr || layout.kind != Separate) return true;
  const Shape& shape = value.shape();
  const Index samples = !info(value).is_replicated() ? resized_samples_ : samples_;
  return resized_->tops[top].value.shape() ==
         shape.with(layout.axis, shape[layout.axis] / samples_ * samples);
}

// A constant may be repeated for each sample. A sum of those copies gives the size of the batch.
bool SampleTrace::counts_samples(int top) const {
  const int layer = net_.tops[top].layer;
  const std::vector<int>& bottoms = net_.bottoms_of[layer];
  const auto is_shared = [&](int blob) { return of(graph_.tops[blob].value).kind == Shared; };
  const auto is_resized = [&](int blob) {
    return resized_->tops[blob].value.shape() != graph_.tops[blob].value.shape();
  };
  return resized_ != nullptr && traits(layer).copies == Copying::Nothing &&
         traits(layer).exchange == Exchange::None && std::ranges::all_of(bottoms, is_shared) &&
         std::ranges::any_of(bottoms, is_resized) && !is_resized(top);
}

// A loss that divides by its first axis needs the samples there.
bool SampleTrace::divisors_follow_batch(int layer) const {
  if (resized_ == nullptr || net_.bottoms_of[layer].empty() ||
      info(bottom(layer, 0)).is_replicated())
    return true;
  const auto is_in_proportion = [&](double own, double other) {
    const double scaled = own * static_cast<double>(resized_samples_) / samples_;
    return std::abs(scaled - other) <= 1e-6 * other;  // Both were rounded to floats.
  };
  return std::ranges::equal(constant_divisors(graph_.graph, layer),
                            constant_divisors(resized_->graph, layer), is_in_proportion);
}

}  // namespace lockstep::inline compiler
