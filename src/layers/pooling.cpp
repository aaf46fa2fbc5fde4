// Pooling over windows, pyramids and regions.
#include <cfloat>

#include "core/portable.h"
#include "graph/ops/along.h"
#include "graph/ops/roi_pooling.h"
#include "layers/compositions.h"
#include "layers/layer.h"
#include "layers/window_fields.h"

namespace lockstep::inline layers {
namespace {

using Pooling = proto::PoolingParameter;

int spatial_axes(const Shape& shape) {
  if (shape.rank() < 3) fail("the bottom is {}, which has no spatial axes to pool.", shape);
  return shape.rank() - 2;
}

Window pooling_window(const Pooling& config, const Shape& shape) {
  const int axes = spatial_axes(shape);
  Window window{.stride = per_axis(config, "stride", "stride", axes, 1),
                .pad = per_axis(config, "pad", "pad", axes, 0)};
  if (!config.global_pooling()) {
    window.size = per_axis(config, "kernel_size", "kernel", axes, -1);
    return window;
  }
  if (config.kernel_size_size() > 0 || config.has_kernel_h() || config.has_kernel_w() ||
      std::ranges::max(window.pad) > 0 || std::ranges::max(window.stride) > 1) {
    fail("global_pooling takes no kernel size, pad or stride. Remove them.");
  }
  window.size = shape.slice(2, shape.rank()).extents();
  return window;
}

// Training picks an element with a chance in proportion to its value; a test takes the expectation.
Value stochastic_pool(Layer& layer, Value x, const Window& window, Rounding rounding) {
  const Shape pooled = average_pool(x, window, rounding).shape();
  const Value windows = windows_of(x, window, pooled.slice(2, pooled.rank()));
  if (!layer.training())
    return reshape(sum(square(windows), {2}) / (sum(windows, {2}) + FLT_MIN), pooled);
  // Of exponential clocks with these rates, each rings first with that chance.
  const Value clocks = -log(1 - layer.random_like(windows, Distribution::uniform(0, 1)));
  const Value first = top_k(stop_gradient(windows) / (clocks + FLT_MIN), 2, 1).positions;
  return reshape(sum(where(equal(positions_along(2, windows), first), windows, 0), {2}), pooled);
}

Values pool_by(Pooling::PoolMethod method, Layer& layer, const Window& window, Rounding rounding) {
  const Value x = layer.bottom(0);
  if (method == Pooling::STOCHASTIC) return {stochastic_pool(layer, x, window, rounding)};
  if (method == Pooling::AVE) return {average_pool(x, window, rounding)};
  const Maxima maxima = max_pool(x, window, rounding);
  return {maxima.values, maxima.positions};
}

Values pooling_layer(Layer& layer) {
  const Pooling& config = layer.config().pooling_param();
  const Value x = layer.bottom(0);
  const Window window = pooling_window(config, x.shape());
  if (config.global_pooling() && config.pool() == Pooling::AVE) return {mean(x, axes_from(2, x))};
  const bool rounds_up = config.round_mode() == Pooling::CEIL && config.ceil_mode();
  return pool_by(config.pool(), layer, window, rounds_up ? Rounding::Up : Rounding::Down);
}

// Level i cuts each spatial axis into 2^i bins.
Values spp_layer(Layer& layer) {
  const proto::SPPParameter& config = layer.config().spp_param();
  const Shape& shape = layer.bottom(0).shape();
  constexpr unsigned kHighest = 16;
  if (config.pyramid_height() < 1 || config.pyramid_height() > kHighest) {
    fail("pyramid_height must be from 1 to {}.", kHighest);
  }
  Values levels;
  for (Index bins = 1; levels.size() < config.pyramid_height(); bins *= 2) {
    Window window;
    for (int axis = 0; axis < spatial_axes(shape); ++axis) {
      const Index size = divide_up(shape[2 + axis], bins);
      window.size.push_back(size);
      window.stride.push_back(size);
      window.pad.push_back((size * bins - shape[2 + axis] + 1) / 2);
    }
    const Value y =
        pool_by(static_cast<Pooling::PoolMethod>(config.pool()), layer, window, Rounding::Up)[0];
    levels.push_back(config.pyramid_height() == 1 ? y : reshape(y, {shape[0], y.shape().count(1)}));
  }
  return {concat(levels, 1)};
}

Values roi_pooling_layer(Layer& layer) {
  const proto::ROIPoolingParameter& config = layer.config().roi_pooling_param();
  if (config.pooled_h() == 0 || config.pooled_w() == 0) fail("give pooled_h and pooled_w.");
  const Value x = layer.bottom(0);
  const Shape& listed = layer.bottom(1).shape();
  if (listed.rank() < 2 || listed.count(1) != 5) {
    fail("the regions are {}, but each must be an image's number, x1, y1, x2 and y2.", listed);
  }
  const Values regions = split(reshape(layer.bottom(1), {listed[0], 5}), 1, {1, 4});
  return {roi_pool(x, layer.indices(regions[0], x.shape()[0], std::nullopt), regions[1],
                   {config.pooled_h(), config.pooled_w(), config.spatial_scale()})};
}

LayerTraits pooling_traits(const proto::LayerParameter& layer) {
  return {.is_random_in_training =
              layer.pooling_param().pool() == proto::PoolingParameter::STOCHASTIC};
}

LayerTraits spp_traits(const proto::LayerParameter& layer) {
  return {.is_random_in_training = layer.spp_param().pool() == proto::SPPParameter::STOCHASTIC};
}

const Registration kPoolingLayers{
    {"Pooling", pooling_layer, 1, {1, 2}, pooling_traits},
    {"SPP", spp_layer, 1, 1, spp_traits},
    {"ROIPooling", roi_pooling_layer, 2, 1, LayerTraits{.reads_regions = true}},
};

}  // namespace
}  // namespace lockstep::inline layers
