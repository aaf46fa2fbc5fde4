// The layers that normalise each sample by itself.
#include "graph/ops/along.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

Values lrn_layer(Layer& layer) {
  const proto::LRNParameter& config = layer.config().lrn_param();
  const Value x = layer.bottom(0);
  const Shape& shape = x.shape();
  const Index size = config.local_size();
  if (size % 2 == 0) fail("local_size is {}, but must be odd.", size);
  const auto local_mean = [&](Value maps) {
    const auto each = [&](Index value) {
      return std::vector(std::max(maps.shape().rank() - 2, 0), value);
    };
    return average_pool(maps, {each(size), each(1), each(size / 2)}, Rounding::Up);
  };
  if (config.norm_region() == proto::LRNParameter::WITHIN_CHANNEL) {
    return {x * pow(1 + config.alpha() * local_mean(square(x)), -config.beta())};
  }
  // With channels and positions swapped, this is pooling too.
  const Value swapped =
      transpose(reshape(square(x), {shape[0], shape[1], shape.count(2)}), {0, 2, 1});
  const Value energy = reshape(transpose(local_mean(swapped), {0, 2, 1}), shape);
  return {x * pow(config.k() + config.alpha() * energy, -config.beta())};
}

Values mvn_layer(Layer& layer) {
  const proto::MVNParameter& config = layer.config().mvn_param();
  const Value x = layer.bottom(0);
  const Axes axes = axes_from(config.across_channels() ? 1 : 2, x);
  const Value centered = x - mean(x, axes);
  if (!config.normalize_variance()) return {centered};
  const Value deviation = sqrt(mean(square(centered), axes)) + config.eps();
  const Value y = centered / deviation;
  // Caffe's gradient, which is the true one only as eps goes to 0.
  return {with_gradient(
      y, x, [=](Value dy) { return (dy - mean(dy, axes) - y * mean(dy * y, axes)) / deviation; })};
}

// The MPI fork's form has no weights, and its top has at least four axes.
Value plain_normalize(Value x) {
  const Value y = x / sqrt(sum(square(x), axes_from(1, x)));
  return reshape(y,
                 x.shape().joined(Shape(std::vector<Index>(std::max(4 - x.shape().rank(), 0), 1))));
}

// SSD's form has a learned scale.
Value scaled_normalize(Layer& layer) {
  const proto::NormalizeParameter& config = layer.config().norm_param();
  const Value x = layer.bottom(0);
  if (x.shape().rank() < 2) fail("the bottom is {}, but needs a channel axis.", x.shape());
  const Value scale =
      layer.parameter({.shape = config.channel_shared() ? Shape() : Shape{x.shape()[1]},
                       .filler = config.scale_filler(),
                       .default_value = 1});
  const Axes axes = config.across_spatial() ? axes_from(1, x) : Axes{1};
  return x / sqrt(sum(square(x), axes) + config.eps()) * along(1, x, scale);
}

Values normalize_layer(Layer& layer) {
  return {layer.config().has_norm_param() ? scaled_normalize(layer)
                                          : plain_normalize(layer.bottom(0))};
}

const Registration kNormalizationLayers{
    {"LRN", lrn_layer},
    {"MVN", mvn_layer},
    {"Normalize", normalize_layer, 1, 1, LayerTraits{.setting_for_weights = "norm_param {}"}},
};

}  // namespace
}  // namespace lockstep::inline layers
