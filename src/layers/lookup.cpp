// The layers that hand out their own parameters: Embed and Parameter.
#include "formats/caffe/blob.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

Values embed_layer(Layer& layer) {
  const proto::EmbedParameter& config = layer.config().embed_param();
  const Index words = config.input_dim();
  const Index outputs = config.num_output();
  if (words == 0 || outputs == 0) fail("embed_param needs an input_dim and a num_output above 0.");
  const Value table = layer.parameter({{words, outputs}, config.weight_filler()});
  const Value y = take(table, 0, layer.indices(layer.bottom(0), words, std::nullopt));
  return {config.bias_term() ? y + layer.bias({outputs}, config.bias_filler()) : y};
}

Values parameter_layer(Layer& layer) {
  return {layer.parameter({.shape = to_shape(layer.config().parameter_param().shape())})};
}

const Registration kLookupLayers{{"Embed", embed_layer, 1, 1, LayerTraits{.reads_ids = true}},
                                 {"Parameter", parameter_layer, 0}};

}  // namespace
}  // namespace lockstep::inline layers
