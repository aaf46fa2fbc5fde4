#include "net/top_map.h"

namespace lockstep::inline net {

bool TopMap::Top::is_read_in(LayerRange range) const {
  return std::ranges::any_of(readers, [&](int reader) { return range.has(reader); });
}

TopMap::TopMap(const NetParts& net, const NetGraph& outline) {
  const auto is_learned = [&](const ParameterUse& use) {
    const Parameter& own = net.parameters.all()[use.parameter];
    const bool may_learn = own.request.role == ParameterRole::Learned && own.spec.lr_mult() != 0;
    return own.learned || (own.borrowed && may_learn);
  };
  for (int layer = 0; layer < std::ssize(net.description.layers); ++layer) {
    const proto::LayerParameter& config = net.description.layers[layer].config;
    bool needs_gradient = net.description.options.force_backward() ||
                          std::ranges::any_of(net.parameters.of_layer(layer), is_learned);
    bottoms_of.emplace_back();
    tops_of.emplace_back();
    propagates.emplace_back();
    for (int i = 0; i < config.bottom_size(); ++i) {
      Top& bottom = tops[bottoms_of[layer].emplace_back(named(config.bottom(i)).back())];
      bottom.readers.push_back(layer);
      propagates[layer].push_back(bottom.needs_gradient &&
                                  (config.propagate_down().empty() || config.propagate_down(i)));
      needs_gradient |= propagates[layer].back();
    }
    for (const std::string& name : config.top()) {
      by_name[name].push_back(tops_of[layer].emplace_back(static_cast<int>(tops.size())));
      tops.push_back({name, layer, by_name[name].size() == 1 && outline.inputs.contains(name),
                      needs_gradient});
    }
  }
}

const std::vector<int>& TopMap::named(const std::string& name) const {
  if (const auto found = by_name.find(name); found != by_name.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [other, places] : by_name) names.push_back(other);
  fail("the net has no blob \"{}\".{}", name, suggestion(name, names));
}

}  // namespace lockstep::inline net
