// The layers that normalise each sample by itself.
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

// Its top has at least four axes, as in the MPI fork.
Values normalize_layer(Layer& layer) {
  const Value x = layer.bottom(0);
  const Value y = x / sqrt(sum(square(x), axes_from(1, x)));
  return {reshape(
      y, x.shape().joined(Shape(std::vector<Index>(std::max(4 - x.shape().rank(), 0), 1))))};
}

const Registration kNormalizationLayers{
    {"LRN", lrn_layer},
    {"MVN", mvn_layer},
    {"Normalize", normalize_layer},
};

}  // namespace
}  // namespace lockstep::inline layers
