// Convolution and its kin.
#include "graph/ops/along.h"
#include "graph/ops/window.h"
#include "layers/compositions.h"
#include "layers/layer.h"
#include "layers/window_fields.h"

namespace lockstep::inline layers {
namespace {

// The axes before the channels act as one batch axis.
struct ConvolutionSetup {
  explicit ConvolutionSetup(const Layer& layer)
      : config(layer.config().convolution_param()),
        shape(layer.bottom(0).shape()),
        axis(shape.axis(config.axis())) {
    const int axes = shape.rank() - axis - 1;
    window = {.size = per_axis(config, "kernel_size", "kernel", axes, -1),
              .stride = per_axis(config, "stride", "stride", axes, 1),
              .pad = per_axis(config, "pad", "pad", axes, 0),
              .dilation = per_axis(config, "dilation", "dilation", axes, 1)};
    check_window(batched(layer.bottom(0)).shape(), window);
  }

  Value batched(Value x) const {
    if (x.shape() != shape) fail("the bottoms are {} and {}, but must be alike.", shape, x.shape());
    return reshape(x, Shape{shape.count(0, axis)}.joined(shape.slice(axis, shape.rank())));
  }

  Value unbatched(Value y) const {
    return reshape(y, shape.slice(0, axis).joined(y.shape().slice(1, y.shape().rank())));
  }

  const proto::ConvolutionParameter& config;
  Shape shape;
  int axis;
  Window window;
};

// Two bottoms with one top are the maps and weights that the net computes.
bool has_given_weights(const Layer& layer) {
  return layer.bottoms().size() == 2 && layer.top_count() == 1;
}

Value convolution_weights(Layer& layer, const Shape& shape) {
  if (!has_given_weights(layer)) {
    return layer.parameter(
        {shape, layer.config().convolution_param().weight_filler(), Layout::ChannelsLast});
  }
  if (layer.bottom(1).shape() != shape) {
    fail("its second bottom is {}, and not weights of {}. For two inputs, give it two tops.",
         layer.bottom(1).shape(), shape);
  }
  return layer.bottom(1);
}

enum class ConvolutionKind { Plain, Depthwise, Transposed };

template <ConvolutionKind Kind>
Values convolution_layer(Layer& layer) {
  const ConvolutionSetup setup(layer);
  const proto::ConvolutionParameter& config = setup.config;
  const Index inputs = setup.shape[setup.axis];
  const bool is_depthwise = Kind == ConvolutionKind::Depthwise;
  const Index outputs = is_depthwise && !config.has_num_output() ? inputs : config.num_output();
  const Index groups = is_depthwise ? inputs : config.group();
  if (outputs == 0) fail("convolution_param needs a num_output above 0.");
  if (groups == 0 || inputs % groups != 0 || outputs % groups != 0) {
    fail("group is {}, but must divide both the bottom's {} and num_output, {}.", groups,
         counted(inputs, "channel"), outputs);
  }
  const bool is_transposed = Kind == ConvolutionKind::Transposed;
  const Shape channels =
      is_transposed ? Shape{inputs, outputs / groups} : Shape{outputs, inputs / groups};
  const Value weights = convolution_weights(layer, channels.joined(Shape(setup.window.size)));
  const Value bias = config.bias_term() ? layer.bias({outputs}, config.bias_filler()) : Value();

  Values tops;
  for (const Value bottom : has_given_weights(layer) ? Values{layer.bottom(0)} : layer.bottoms()) {
    const Value x = setup.batched(bottom);
    const Value y = is_transposed ? transposed_convolution(x, weights, setup.window, groups)
                                  : convolution(x, weights, setup.window);
    tops.push_back(setup.unbatched(bias ? y + along(1, y, bias) : y));
  }
  return tops;
}

// Its forks obey `group` on the CPU and ignore it on the GPU, so another value has two meanings.
Values depthwise_convolution_layer(Layer& layer) {
  const proto::ConvolutionParameter& config = layer.config().convolution_param();
  const Shape& shape = layer.bottom(0).shape();
  const Index channels = shape[shape.axis(config.axis())];
  if (config.has_group() && config.group() != channels) {
    fail("group is {}, but the bottom has {}. Make them equal, or use the type Convolution.",
         config.group(), counted(channels, "channel"));
  }
  return convolution_layer<ConvolutionKind::Depthwise>(layer);
}

Values im2col_layer(Layer& layer) {
  const ConvolutionSetup setup(layer);
  const Value x = setup.batched(layer.bottom(0));
  const Shape outputs = convolved_extents(x.shape(), setup.window);
  const Value windows = windows_of(x, setup.window, outputs);
  return {setup.unbatched(
      reshape(windows, Shape{x.shape()[0], windows.shape().count(1, 3)}.joined(outputs)))};
}

const Arity kOneOrMore{1, Arity::kMany};
template <ConvolutionKind kKind>
LayerTraits convolution_traits(const proto::LayerParameter& layer) {
  LayerTraits traits{.makes_ids = kKind == ConvolutionKind::Plain};
  if (layer.bottom_size() == 1 && layer.convolution_param().axis() == 1) {
    traits.add_bias = [](proto::LayerParameter& own) {
      own.mutable_convolution_param()->set_bias_term(true);
    };
  }
  return traits;
}

const Registration kConvolutionLayers{
    {"Convolution", convolution_layer<ConvolutionKind::Plain>, kOneOrMore, kOneOrMore,
     convolution_traits<ConvolutionKind::Plain>},
    {"ConvolutionDepthwise", convolution_layer<ConvolutionKind::Depthwise>, 1, 1,
     convolution_traits<ConvolutionKind::Depthwise>},
    {"DepthwiseConvolution", depthwise_convolution_layer, 1, 1,
     convolution_traits<ConvolutionKind::Depthwise>},
    {"Deconvolution", convolution_layer<ConvolutionKind::Transposed>, kOneOrMore, kOneOrMore},
    {"Im2col", im2col_layer},
};

}  // namespace
}  // namespace lockstep::inline layers
