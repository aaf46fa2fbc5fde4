#include "compiler/provenance.h"

#include <algorithm>
#include <functional>

namespace lockstep::inline compiler {
namespace {

// Whether the values of a layer's bottom affect those of its top.
bool affects_top(const LayerTraits& traits, int bottom, int top) {
  if (traits.exchange != Exchange::None) return bottom == top;
  if (traits.reads_only_first_bottom) return bottom == 0;
  return traits.role != LayerRole::Loss || (top > 0 && bottom == 0);
}

// Follows a bottom back through the layers that `passes` accepts, to the tops of other layers.
std::set<TopId> trace_back(const NetDescription& net, int layer, int bottom,
                           const std::function<bool(const LayerTraits&)>& passes) {
  std::set<TopId> found;
  std::set<std::string_view> wanted{net.layers[layer].config.bottom(bottom)};
  while (!wanted.empty() && layer-- > 0) {
    const proto::LayerParameter& config = net.layers[layer].config;
    std::set<std::string_view> behind;
    for (int top = 0; top < config.top_size(); ++top) {
      if (wanted.erase(config.top(top)) == 0) continue;
      const LayerTraits traits = traits_of(config);
      if (config.bottom_size() == 0 || !passes(traits)) {
        found.insert({layer, top});
        continue;
      }
      for (int i = 0; i < config.bottom_size(); ++i) {
        if (affects_top(traits, i, top)) behind.insert(config.bottom(i));
      }
    }
    wanted.merge(behind);
  }
  return found;
}

// The tops that have to hold ids if this bottom does: no layer between makes ids of other numbers.
std::set<TopId> id_tops(const NetDescription& net, int layer, int bottom) {
  return trace_back(net, layer, bottom,
                    [](const LayerTraits& traits) { return !traits.makes_ids; });
}

TopUse use_in_layer(const NetDescription& net, int layer, TopId top) {
  const proto::LayerParameter& config = net.layers[layer].config;
  const LayerTraits traits = traits_of(config);
  if (traits.reads_ids && config.bottom_size() > 0)
    return id_tops(net, layer, 0).contains(top) ? TopUse::Ids : TopUse::Numbers;
  if (!traits.comparison || traits.comparison->use == TopUse::Numbers) return TopUse::Numbers;
  const int target = traits.comparison->target;
  if (!id_tops(net, layer, target).contains(top) || origins(net, layer, 0).contains(top))
    return TopUse::Numbers;
  return copied_tops(net, layer, target, Copying::Resampled).contains(top) ? traits.comparison->use
                                                                           : TopUse::Ids;
}

}  // namespace

std::set<TopId> origins(const NetDescription& net, int layer, int bottom) {
  return trace_back(net, layer, bottom, [](const LayerTraits&) { return true; });
}

std::set<TopId> copied_tops(const NetDescription& net, int layer, int bottom, Copying at_least) {
  return trace_back(net, layer, bottom,
                    [&](const LayerTraits& traits) { return traits.copies >= at_least; });
}

std::optional<int> subtracted_target(const NetDescription& net, int layer) {
  if (!traits_of(net.layers[layer].config).subtracts) return std::nullopt;
  const auto is_data = [&](TopId top) { return net.layers[top.layer].config.bottom_size() == 0; };
  for (const int bottom : {1, 0}) {
    if (std::ranges::all_of(id_tops(net, layer, bottom), is_data)) return bottom;
  }
  return std::nullopt;
}

std::optional<int> ignore_label_of(const proto::LayerParameter& config) {
  const std::optional<Comparison> comparison = traits_of(config).comparison;
  return comparison ? comparison->ignore_label : std::nullopt;
}

std::optional<Index> file_batch_size(const proto::LayerParameter& config) {
  const LayerTraits traits = traits_of(config);
  if (traits.role != LayerRole::Data || !traits.data.reads_files) return std::nullopt;
  return traits.data.batch_size;
}

TopUse use_of(const NetDescription& net, TopId top) {
  TopUse use = TopUse::Numbers;
  for (int layer = top.layer + 1; layer < std::ssize(net.layers); ++layer)
    use = std::max(use, use_in_layer(net, layer, top));
  return use;
}

bool is_dummy_noise(const NetDescription& net, int layer, int bottom) {
  bool is_random = false;
  for (const TopId& origin : origins(net, layer, bottom)) {
    const proto::LayerParameter& config = net.layers[origin.layer].config;
    if (traits_of(config).role != LayerRole::Synthetic) return false;
    is_random |= !constant_value(config, origin.top);
  }
  return is_random;
}

}  // namespace lockstep::inline compiler
