// The layers that join blobs, or hand one to several readers.
#include "layers/layer.h"

namespace lockstep {
namespace {

Values concat_layer(Layer& layer) {
  const proto::ConcatParameter& config = layer.config().concat_param();
  if (config.has_axis() && config.has_concat_dim()) fail("use axis or concat_dim, not both.");
  const int axis = config.has_concat_dim() ? static_cast<int>(config.concat_dim()) : config.axis();
  return {concat(layer.bottoms(), axis)};
}

Values split_layer(Layer& layer) { return Values(layer.top_count(), layer.bottom(0)); }

const Registration kRoutingLayers{
    {"Concat", concat_layer, {1, Arity::kMany}},
    {.name = "Split", .build = split_layer, .tops = {1, Arity::kMany}},
};

}  // namespace
}  // namespace lockstep
