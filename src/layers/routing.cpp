// The layers that join, cut and hand on blobs, within a rank and between ranks.
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

Values concat_layer(Layer& layer) {
  const proto::ConcatParameter& config = layer.config().concat_param();
  if (config.has_axis() && config.has_concat_dim()) fail("use axis or concat_dim, not both.");
  const int axis = config.has_concat_dim() ? static_cast<int>(config.concat_dim()) : config.axis();
  return {concat(layer.bottoms(), axis)};
}

Values slice_layer(Layer& layer) {
  const proto::SliceParameter& config = layer.config().slice_param();
  if (config.has_axis() && config.has_slice_dim()) fail("use axis or slice_dim, not both.");
  const int axis = config.has_slice_dim() ? static_cast<int>(config.slice_dim()) : config.axis();
  const Value x = layer.bottom(0);
  const Index extent = x.shape()[axis];
  const int tops = layer.top_count();
  if (config.slice_point().empty()) {
    if (extent % tops != 0)
      fail("axis {} of {} has no {} equal parts. Give slice_point.", axis, x.shape(), tops);
    return split(x, axis, std::vector(tops, extent / tops));
  }
  if (config.slice_point_size() != tops - 1)
    fail("give one slice_point fewer than there are tops.");
  std::vector<Index> sizes;
  Index start = 0;
  for (const Index point : config.slice_point())
    sizes.push_back(point - std::exchange(start, point));
  sizes.push_back(extent - start);
  if (std::ranges::min(sizes) < 1)
    fail("the slice points must rise, and lie between 0 and {}.", extent);
  return split(x, axis, sizes);
}

Values split_layer(Layer& layer) { return Values(layer.top_count(), layer.bottom(0)); }

Values silence_layer(Layer& /*layer*/) { return {}; }

Values batch_reindex_layer(Layer& layer) {
  const Value x = layer.bottom(0);
  const Value order = layer.bottom(1);
  if (order.shape().rank() != 1) fail("the indices are {}, but must have one axis.", order.shape());
  return {take(x, 0, layer.indices(order, x.shape()[0], std::nullopt))};
}

// Applies one of the layer's exchanges to each bottom.
template <Value (Layer::*Exchange)(Value)>
Values exchange_layer(Layer& layer) {
  Values tops;
  for (const Value x : layer.bottoms()) tops.push_back((layer.*Exchange)(x));
  return tops;
}

const Arity kAny{1, Arity::kMany};
const Registration kRoutingLayers{
    {"Concat", concat_layer, kAny, 1, LayerTraits{.copies = Copying::All}},
    {"Slice", slice_layer, 1, kAny, LayerTraits{.copies = Copying::Part}},
    {"Split", split_layer, 1, kAny, LayerTraits{.copies = Copying::All}},
    {"Silence", silence_layer, kAny, 0,
     LayerTraits{.role = LayerRole::Sink, .discards_bottoms = true, .reads_mixed_labels = true}},
    {"BatchReindex", batch_reindex_layer, 2, 1, LayerTraits{.copies = Copying::ByIndex}},
    {"Gather", exchange_layer<&Layer::gather>, kAny, kAny,
     LayerTraits{.copies = Copying::All, .exchange = Exchange::Gather}},
    {"Scatter", exchange_layer<&Layer::scatter>, kAny, kAny,
     LayerTraits{.copies = Copying::Part, .exchange = Exchange::Scatter}},
};

}  // namespace
}  // namespace lockstep::inline layers
