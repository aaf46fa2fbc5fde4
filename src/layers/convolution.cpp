// Convolution.
#include "layers/axes.h"
#include "layers/layer.h"
#include "layers/window_fields.h"

namespace lockstep {
namespace {

Values convolution_layer(Layer& layer) {
  const proto::ConvolutionParameter& config = layer.config().convolution_param();
  const Shape& shape = layer.bottom(0).shape();
  const int axis = shape.axis(config.axis());
  const int spatial_axes = shape.rank() - axis - 1;
  const Window window{.size = per_axis(config, "kernel_size", "kernel", spatial_axes, -1),
                      .stride = per_axis(config, "stride", "stride", spatial_axes, 1),
                      .pad = per_axis(config, "pad", "pad", spatial_axes, 0),
                      .dilation = per_axis(config, "dilation", "dilation", spatial_axes, 1)};

  const Index outputs = config.num_output();
  const Index groups = config.group();
  if (outputs == 0) fail("convolution_param needs a num_output above 0.");
  if (groups == 0 || shape[axis] % groups != 0 || outputs % groups != 0) {
    fail("group is {}, but must divide both the bottom's {} and num_output, {}.", groups,
         counted(shape[axis], "channel"), outputs);
  }
  const Value weights =
      layer.parameter({Shape{outputs, shape[axis] / groups}.joined(Shape(window.size)),
                       config.weight_filler(), Layout::ChannelsLast});
  const Value bias =
      config.bias_term() ? layer.parameter({{outputs}, config.bias_filler()}) : Value();

  Values tops;
  for (const Value x : layer.bottoms()) {
    if (x.shape() != shape) fail("the bottoms are {} and {}, but must be alike.", shape, x.shape());
    const Shape batched = Shape{shape.count(0, axis)}.joined(shape.slice(axis, shape.rank()));
    Value y = convolution(reshape(x, batched), weights, window);
    if (bias) y = y + along(1, y, bias);
    tops.push_back(reshape(y, shape.slice(0, axis).joined(y.shape().slice(1, y.shape().rank()))));
  }
  return tops;
}

const Registration kConvolutionLayers{
    {"Convolution", convolution_layer, {1, Arity::kMany}, {1, Arity::kMany}},
};

}  // namespace
}  // namespace lockstep
