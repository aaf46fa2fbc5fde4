#include "compiler/rewrites.h"

#include <algorithm>

#include "core/error.h"

namespace lockstep::inline compiler {
namespace {

bool matches(const proto::NetStateRule& rule, const proto::NetState& state) {
  const auto is_present = [&](const std::string& stage) {
    return std::ranges::count(state.stage(), stage) > 0;
  };
  return (!rule.has_phase() || rule.phase() == state.phase()) &&
         (!rule.has_min_level() || state.level() >= rule.min_level()) &&
         (!rule.has_max_level() || state.level() <= rule.max_level()) &&
         std::ranges::all_of(rule.stage(), is_present) &&
         std::ranges::none_of(rule.not_stage(), is_present);
}

}  // namespace

NetDescription select_layers(NetDescription net, proto::Phase phase,
                             const proto::NetState& changes) {
  proto::NetState& state = *net.options.mutable_state();
  state.set_phase(phase);
  state.MergeFrom(changes);
  const auto applies = [&](const proto::NetStateRule& rule) { return matches(rule, state); };
  std::erase_if(net.layers, [&](const LayerDescription& layer) {
    const proto::LayerParameter& config = layer.config;
    if (config.include_size() == 0) return std::ranges::any_of(config.exclude(), applies);
    if (config.exclude_size() > 0) fail("{}: use include or exclude, not both.", layer.place());
    return std::ranges::none_of(config.include(), applies);
  });
  return net;
}

Dependencies find_dependencies(const std::vector<LayerDescription>& layers, BlobNames outputs) {
  Dependencies found{std::vector<bool>(layers.size()), std::move(outputs)};
  for (Index i = std::ssize(layers) - 1; i >= 0; --i) {
    const proto::LayerParameter& config = layers[i].config;
    for (const std::string& top : config.top()) {
      if (found.inputs.erase(top) > 0) found.is_needed[i] = true;
    }
    if (found.is_needed[i]) found.inputs.insert(config.bottom().begin(), config.bottom().end());
  }
  return found;
}

NetDescription prune_layers(NetDescription net, const BlobNames& outputs) {
  const std::vector<bool> is_needed = find_dependencies(net.layers, outputs).is_needed;
  for (std::size_t i = 0; LayerDescription & layer : std::exchange(net.layers, {})) {
    if (is_needed[i++]) net.layers.push_back(std::move(layer));
  }
  return net;
}

NetDescription with_inputs(NetDescription net, const std::map<std::string, Shape>& inputs) {
  if (inputs.empty()) return net;
  LayerDescription layer{.line = net.file};
  layer.config.set_name("input");
  layer.config.set_type("Input");
  for (const auto& [name, shape] : inputs) {
    layer.config.add_top(name);
    layer.config.mutable_input_param()->add_shape()->mutable_dim()->Add(shape.extents().begin(),
                                                                        shape.extents().end());
  }
  net.layers.insert(net.layers.begin(), std::move(layer));
  return net;
}

}  // namespace lockstep::inline compiler
