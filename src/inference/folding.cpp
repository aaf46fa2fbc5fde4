#include "inference/folding.h"

#include "distributed/context.h"
#include "net/net.h"

namespace lockstep::inline inference {
namespace {

// Large, so that the difference of two results is exact enough whatever the shift.
constexpr float kProbe = 0x1p20F;

// Each channel's result for 0, and then for kProbe. So the layers' formulas stay in the layers.
Tensor probe(std::vector<LayerDescription> layers, Index channels) {
  const std::string input = layers.front().config.bottom(0);
  const std::string output = layers.back().config.top(0);
  Tensor values(Shape{2, channels});
  std::fill(values.values.begin() + channels, values.values.end(), kProbe);

  NetDescription description{.layers = std::move(layers)};
  description.options.mutable_state()->set_phase(proto::TEST);
  for (LayerDescription& layer : description.layers) layer.config.clear_param();
  description.layers.insert(description.layers.begin(),
                            input_layer_for({{input, values.shape}}, ""));
  const Context host(on_cpu(1));
  Executor executor(*host.device, host.world, Precision::Fp32);
  Net net(std::move(description), {}, executor, host.world);
  const auto program = net.compile({});
  program->set_input(input, values);
  net.run(*program);
  return program->blob(output);
}

}  // namespace

bool can_absorb(const proto::LayerParameter& config) {
  if (config.bottom_size() != 1 || config.top_size() != 1) return false;
  if (config.type() == "InnerProduct")
    return config.inner_product_param().axis() == 1 && !config.inner_product_param().transpose();
  return (config.type() == "Convolution" || config.type() == "ConvolutionDepthwise") &&
         config.convolution_param().axis() == 1;
}

void give_bias(proto::LayerParameter& config) {
  config.type() == "InnerProduct" ? config.mutable_inner_product_param()->set_bias_term(true)
                                  : config.mutable_convolution_param()->set_bias_term(true);
}

void absorb(std::vector<Tensor>& blobs, std::vector<LayerDescription> followers) {
  const Index channels = blobs[0].shape[0];
  const Index row = blobs[0].shape.count(1);
  blobs.resize(2, Tensor(Shape{channels}));
  const std::vector<float> results = probe(std::move(followers), channels).values;
  for (Index channel = 0; channel < channels; ++channel) {
    const float shift = results[channel];
    const float scale = (results[channels + channel] - shift) / kProbe;
    for (float& weight : std::span(blobs[0].values).subspan(channel * row, row)) weight *= scale;
    blobs[1].values[channel] = blobs[1].values[channel] * scale + shift;
  }
}

LayerDescription input_layer_for(const Shapes& tops, const std::string& file) {
  LayerDescription layer{.line = file};
  layer.config.set_name("input");
  layer.config.set_type("Input");
  for (const auto& [name, shape] : tops) {
    layer.config.add_top(name);
    layer.config.mutable_input_param()->add_shape()->mutable_dim()->Add(shape.extents().begin(),
                                                                        shape.extents().end());
  }
  return layer;
}

}  // namespace lockstep::inline inference
