// The layers that are a function of each element.
#include "layers/layer.h"

namespace lockstep {
namespace {

Value rectifier(Layer& layer) {
  const Value x = layer.bottom(0);
  const float slope = layer.config().relu_param().negative_slope();
  return slope == 0 ? relu(x) : where(x, x, slope * x);
}

Values relu_layer(Layer& layer) { return {rectifier(layer)}; }

Values relu6_layer(Layer& layer) {
  const Value y = rectifier(layer);
  return {where(greater(y, 6), 6, y)};
}

Values sigmoid_layer(Layer& layer) { return {sigmoid(layer.bottom(0))}; }

Values tanh_layer(Layer& layer) { return {tanh(layer.bottom(0))}; }

Values dropout_layer(Layer& layer) {
  const Value x = layer.bottom(0);
  const float ratio = layer.config().dropout_param().dropout_ratio();
  if (!(ratio >= 0 && ratio < 1))
    fail("dropout_ratio is {}, but must be from 0 to below 1.", ratio);
  if (!layer.training() || ratio == 0) return {x};
  return {x * layer.random(x.shape(), Distribution::bernoulli(1 - ratio, 1 / (1 - ratio)))};
}

const Registration kActivationLayers{
    {"ReLU", relu_layer}, {"ReLU6", relu6_layer},     {"Sigmoid", sigmoid_layer},
    {"TanH", tanh_layer}, {"Dropout", dropout_layer},
};

}  // namespace
}  // namespace lockstep
