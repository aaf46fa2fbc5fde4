// Pooling.
#include "layers/layer.h"
#include "layers/window_fields.h"

namespace lockstep {
namespace {

Window pooling_window(const proto::PoolingParameter& config, const Shape& shape) {
  if (shape.rank() < 3) fail("the bottom is {}, which has no spatial axes to pool.", shape);
  const int axes = shape.rank() - 2;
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

Values pooling_layer(Layer& layer) {
  const proto::PoolingParameter& config = layer.config().pooling_param();
  const Value x = layer.bottom(0);
  const Window window = pooling_window(config, x.shape());
  const Rounding rounding =
      config.round_mode() == proto::PoolingParameter::CEIL ? Rounding::Up : Rounding::Down;
  if (config.pool() == proto::PoolingParameter::MAX) {
    const Maxima maxima = max_pool(x, window, rounding);
    return {maxima.values, maxima.positions};
  }
  if (config.pool() != proto::PoolingParameter::AVE) {
    fail("STOCHASTIC pooling is not supported. Use MAX or AVE.");
  }
  return {config.global_pooling() ? mean(x, axes_from(2, x)) : average_pool(x, window, rounding)};
}

const Registration kPoolingLayers{{.name = "Pooling", .build = pooling_layer, .tops = {1, 2}}};

}  // namespace
}  // namespace lockstep
