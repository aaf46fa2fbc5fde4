// The activation functions, and Dropout.
#include "graph/ops/along.h"
#include "graph/ops/elementwise.h"
#include "layers/compositions.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

Value rectifier(Layer& layer) {
  const Value x = layer.bottom(0);
  const float slope = layer.config().relu_param().negative_slope();
  return slope == 0 ? relu(x) : where(x, x, slope * x);
}

Values relu_layer(Layer& layer) { return {rectifier(layer)}; }

Values relu6_layer(Layer& layer) { return {at_most(rectifier(layer), 6)}; }

Values prelu_layer(Layer& layer) {
  const proto::PReLUParameter& config = layer.config().prelu_param();
  const Value x = layer.bottom(0);
  const Shape channels{x.shape()[1]};
  const Value slope = layer.parameter({.shape = config.channel_shared() ? Shape() : channels,
                                       .filler = config.filler(),
                                       .default_value = 0.25});
  return {where(x, x, along(1, x, slope) * x)};
}

Values elu_layer(Layer& layer) {
  const Value x = layer.bottom(0);
  return {relu(x) + layer.config().elu_param().alpha() * (exp(where(x, 0, x)) - 1)};
}

Values swish_layer(Layer& layer) {
  const Value x = layer.bottom(0);
  const float beta = layer.config().swish_param().beta();
  return {x * sigmoid(beta == 1 ? x : beta * x)};
}

Values sigmoid_layer(Layer& layer) { return {sigmoid(layer.bottom(0))}; }

Values tanh_layer(Layer& layer) { return {tanh(layer.bottom(0))}; }

Values bnll_layer(Layer& layer) { return {softplus(layer.bottom(0))}; }

// Without scale_train, as in Faster R-CNN's Caffe, the test is scaled down instead.
Values dropout_layer(Layer& layer) {
  const proto::DropoutParameter& config = layer.config().dropout_param();
  const Value x = layer.bottom(0);
  const float kept = 1 - config.dropout_ratio();
  if (!(kept > 0 && kept <= 1)) {
    fail("dropout_ratio is {}, but must be from 0 to below 1.", config.dropout_ratio());
  }
  if (!layer.training() || kept == 1) return {config.scale_train() ? x : x * kept};
  const Value masked =
      config.per_sample() ? largest(x, axes_from(1, x)) : x;  // Only for its shape.
  return {x * layer.random_like(
                  masked, Distribution::bernoulli(kept, config.scale_train() ? 1 / kept : 1))};
}

LayerTraits dropout_traits(const proto::LayerParameter& layer) {
  return {.is_random_in_training = layer.dropout_param().dropout_ratio() > 0};
}

const Registration kActivationLayers{
    {"ReLU", relu_layer, 1, 1, LayerTraits{.flat_bottom = FlatBottom::Blocks}},
    {"ReLU6", relu6_layer, 1, 1, LayerTraits{.flat_bottom = FlatBottom::Blocks}},
    {"PReLU", prelu_layer},
    {"ELU", elu_layer},
    {"Swish", swish_layer},
    {"Sigmoid", sigmoid_layer},
    {"TanH", tanh_layer},
    {"BNLL", bnll_layer},
    {"Dropout", dropout_layer, 1, 1, dropout_traits},
};

}  // namespace
}  // namespace lockstep::inline layers
