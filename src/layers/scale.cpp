// Scale, Bias and Axpy: arithmetic with an array that covers some of the bottom's axes.
#include "graph/ops/along.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

// The second bottom, or else a parameter like `request`, whose shape this finds.
Value factor_of(Layer& layer, int axis, int axis_count, ParameterRequest request) {
  const Shape& shape = layer.bottom(0).shape();
  const bool is_given = layer.bottoms().size() > 1;
  if (is_given) axis_count = layer.bottom(1).shape().rank();
  if (axis_count < -1 || axis_count > shape.rank() - axis) {
    fail("the bottom of {} does not have {} axes from axis {} on.", shape, axis_count, axis);
  }
  const Shape covered = shape.slice(axis, axis_count < 0 ? shape.rank() : axis + axis_count);
  request.shape = covered;
  if (!is_given) return layer.parameter(request);
  if (layer.bottom(1).shape() != covered) {
    fail("the second bottom is {}, but must be {} to match {} from axis {} on. Check the axis.",
         layer.bottom(1).shape(), covered, shape, axis);
  }
  return layer.bottom(1);
}

int first_axis(const Layer& layer, int axis) {
  const bool is_scalar = layer.bottoms().size() > 1 && layer.bottom(1).shape().rank() == 0;
  return is_scalar ? 0 : layer.bottom(0).shape().axis(axis);
}

Values scale_layer(Layer& layer) {
  const proto::ScaleParameter& config = layer.config().scale_param();
  const Value x = layer.bottom(0);
  const int axis = first_axis(layer, config.axis());
  const Value scale =
      factor_of(layer, axis, config.num_axes(), {.filler = config.filler(), .default_value = 1});
  const Value y = x * along(axis, x, scale);
  if (!config.bias_term()) return {y};
  return {y + along(axis, x, layer.bias(scale.shape(), config.bias_filler()))};
}

Values bias_layer(Layer& layer) {
  const proto::BiasParameter& config = layer.config().bias_param();
  const Value x = layer.bottom(0);
  const int axis = first_axis(layer, config.axis());
  const Value bias =
      factor_of(layer, axis, config.num_axes(), {.filler = config.filler(), .is_bias = true});
  return {x + along(axis, x, bias)};
}

// a * x + y, with a number in a for each sample and channel.
Values axpy_layer(Layer& layer) {
  const Shape& a = layer.bottom(0).shape();
  const Value x = layer.bottom(1);
  const Value y = layer.bottom(2);
  if (x.shape() != y.shape() || a.slice(0, 2) != x.shape().slice(0, 2) || a.count(2) != 1) {
    fail("the bottoms are {}, {} and {}, but must be N x C x 1 x 1 and two of N x C x H x W.", a,
         x.shape(), y.shape());
  }
  return {x * along(0, x, reshape(layer.bottom(0), a.slice(0, 2))) + y};
}

bool is_by_channel(const proto::LayerParameter& layer, const auto& config) {
  return layer.bottom_size() == 1 && config.axis() == 1 && config.num_axes() == 1;
}

LayerTraits scale_traits(const proto::LayerParameter& layer) {
  return {.flat_bottom = FlatBottom::IsMultiplied,
          .is_channel_affine = is_by_channel(layer, layer.scale_param())};
}

LayerTraits bias_traits(const proto::LayerParameter& layer) {
  return {.flat_bottom = FlatBottom::IsAdded,
          .is_channel_affine = is_by_channel(layer, layer.bias_param())};
}

const Registration kScaleLayers{
    {"Scale", scale_layer, {1, 2}, 1, scale_traits},
    {"Bias", bias_layer, {1, 2}, 1, bias_traits},
    {"Axpy", axpy_layer, 3, 1, LayerTraits{.flat_bottom = FlatBottom::IsAdded}},
};

}  // namespace
}  // namespace lockstep::inline layers
