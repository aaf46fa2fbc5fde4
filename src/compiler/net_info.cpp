#include "compiler/net_info.h"

#include "compiler/sample_mixing.h"

namespace lockstep::inline compiler {
namespace {

void find_readers(NetInfo& net) {
  const auto is_trainable = [&](const ParameterUse& use) {
    return net.parameters.all()[use.parameter].trainable;
  };
  for (int layer = 0; layer < std::ssize(net.description.layers); ++layer) {
    const proto::LayerParameter& config = net.description.layers[layer].config;
    bool needs_gradient = net.description.options.force_backward() ||
                          std::ranges::any_of(net.parameters.of_layer(layer), is_trainable);
    std::vector<int>& bottoms = net.bottoms_of.emplace_back();
    std::vector<int>& tops = net.tops_of.emplace_back();
    std::vector<bool>& propagates = net.propagates.emplace_back();
    for (int i = 0; i < config.bottom_size(); ++i) {
      TopInfo& bottom = net.tops[bottoms.emplace_back(net.tops_named(config.bottom(i)).back())];
      bottom.readers.push_back(layer);
      propagates.push_back(bottom.needs_gradient &&
                           (config.propagate_down().empty() || config.propagate_down(i)));
      needs_gradient |= propagates.back();
    }
    const bool is_input = traits_of(config).role == LayerRole::Input;
    for (const std::string& name : config.top()) {
      net.by_name[name].push_back(tops.emplace_back(static_cast<int>(net.tops.size())));
      net.tops.push_back({name, layer, is_input, needs_gradient});
    }
  }
}

}  // namespace

bool TopInfo::is_read_in(LayerRange range) const {
  return std::ranges::any_of(readers, [&](int reader) { return range.has(reader); });
}

const std::vector<int>& NetInfo::tops_named(const std::string& name) const {
  if (const auto found = by_name.find(name); found != by_name.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [other, indices] : by_name) names.push_back(other);
  fail("the net has no blob \"{}\".{}", name, suggestion(name, names));
}

Index NetInfo::global_batch() const {
  return graph->batch ? std::max<Index>(graph->batch->global, 1) : options.ranks;
}

std::optional<Index> NetInfo::epoch_size() const {
  const Index size = datasets.empty() ? 0 : datasets.begin()->second.dataset->size();
  return size > 0 ? std::optional(size) : std::nullopt;
}

bool NetInfo::shapes_vary() const {
  return std::ranges::any_of(datasets,
                             [](const auto& open) { return open.second.plan.shapes_vary; });
}

std::shared_ptr<const Packing> NetInfo::packing() const {
  return datasets.empty() ? nullptr : datasets.begin()->second.plan.cursor.packing;
}

bool NetInfo::is_host_data_layer(int layer) const {
  return hosts.contains(layer) && bottoms_of[layer].empty() && parameters.of_layer(layer).empty();
}

void apply_group(const ParameterGroup& group, NetInfo& net) {
  std::vector<std::string> patterns(group.settings.pattern().begin(),
                                    group.settings.pattern().end());
  if (patterns.empty()) patterns = {"*"};
  for (const std::string& pattern : patterns) {
    if (net.parameters.apply(group.settings, pattern, net.description) > 0 || group.may_be_empty)
      continue;
    fail(
        "{}: this param_group has no learned parameter of {} for \"{}\". A pattern must match the "
        "whole name of a layer, or of a tensor such as conv1.weight, and * stands for any text.",
        group.place, net.description.file, pattern);
  }
}

void connect_layers(NetInfo& net, const ProgramKey& key, const Datasets& opened) {
  net.graph = declare_layers(net, key, opened);
  for (const ParameterGroup& group : net.options.parameter_groups) apply_group(group, net);
  net.parameters.choose_trainable(net.description.options.force_backward());
  find_readers(net);
  for (const auto& [layer, host] : net.hosts) host->wanted = net.propagates[layer];
  net.divisors = LossDivisors(net);
}

NetInfo infer_shapes(NetDescription description, const NetOptions& options) {
  NetInfo net{std::move(description), options};
  try {
    connect_layers(net);
  } catch (const Error&) {
    blame_sample_mixing(net);
    throw;
  }
  for (int index = 0; const LayerDescription& layer : net.description.layers)
    at(layer.place(), [&] { net.parameters.inline_blobs(index++, layer.config); });
  return net;
}

NetInfo reseeded(const NetInfo& net, RandomKey key) {
  NetInfo result{.description = net.description, .options = net.options, .hosts = net.hosts};
  result.options.key = key;
  Datasets opened;
  for (const auto& [layer, open] : net.datasets) opened[layer] = open.dataset;
  connect_layers(result, {}, opened);
  return result;
}

}  // namespace lockstep::inline compiler
