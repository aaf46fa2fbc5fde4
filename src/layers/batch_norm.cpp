// BVLC Caffe's BatchNorm, and the MPI fork's BN and SyncBN.
#include "graph/ops/batch_norm.h"

#include <glog/logging.h>

#include "graph/graph.h"
#include "graph/ops/along.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

Value with_channels(Value x) { return x.shape().rank() == 1 ? reshape(x, {x.shape()[0], 1}) : x; }

Value statistic(Layer& layer, const Shape& shape, float start = 0) {
  return layer.parameter(
      {.shape = shape, .role = ParameterRole::Statistic, .default_value = start});
}

void check_averaging(const char* name, float decay, float epsilon) {
  if (!(decay >= 0 && decay <= 1)) fail("{} is {}, but must be from 0 to 1.", name, decay);
  if (!(epsilon >= 0)) fail("eps must not be negative.");
}

Value norm_by_batch(const Layer& layer, Value x, const BatchNormSettings& settings,
                    const RunningStatistics& running) {
  const bool has_other_ranks =
      settings.synchronized && !info(x).is_replicated() && x.graph().ranks() > 1;
  if (layer.training() && x.shape().count() == x.shape()[1] && !has_other_ranks) {
    LOG_FIRST_N(WARNING, 1)
        << "Layer \"" << layer.config().name()
        << "\" normalises by one value a channel, so its top does not depend on its bottom. Use a "
           "larger batch (iter_size does not count), or freeze its statistics.";
  }
  return batch_norm(x, settings, running);
}

// Its blobs are sums of means and of variances, the weight of those sums and, as in NVCaffe,
// optionally a scale and a bias.
Values batch_norm_layer(Layer& layer) {
  const proto::BatchNormParameter& config = layer.config().batch_norm_param();
  check_averaging("moving_average_fraction", config.moving_average_fraction(), config.eps());
  const Value x = with_channels(layer.bottom(0));
  const Shape channels{x.shape()[1]};
  const RunningStatistics running{.mean = statistic(layer, channels),
                                  .variance = statistic(layer, channels),
                                  .weight = statistic(layer, {1}),
                                  .decay = config.moving_average_fraction(),
                                  .gain = 1,
                                  .unbiased = true};
  Value y;
  if (config.has_use_global_stats() ? config.use_global_stats() : !layer.training()) {
    const Value factor = where(equal(running.weight, 0), 0, 1 / running.weight);
    y = fixed_norm(x, running.mean * factor, running.variance * factor, config.eps());
  } else {
    y = norm_by_batch(layer, x, {config.eps(), false, layer.synchronizes_batch_norm()}, running);
  }
  if (config.scale_bias() || config.has_scale_filler() || config.has_bias_filler()) {
    const Value scale =
        layer.parameter({.shape = channels, .filler = config.scale_filler(), .default_value = 1});
    y = y * along(1, x, scale);
    y = y + along(1, x, layer.bias(channels, config.bias_filler()));
  }
  return {reshape(y, layer.bottom(0).shape())};
}

// Its blobs are slope, bias, running mean and running variance.
Values fork_batch_norm(Layer& layer, bool is_sync_bn) {
  const proto::BNParameter& config = layer.config().bn_param();
  check_averaging("momentum", config.momentum(), config.eps());
  const Value x = layer.bottom(0);
  const Index channels = x.shape()[1];
  const bool frozen = config.frozen() && !is_sync_bn;
  const auto affine = [&](const proto::FillerParameter& filler, bool is_bias) {
    const ParameterRole role = frozen ? ParameterRole::Frozen : ParameterRole::Learned;
    const Value blob = layer.parameter(
        {.shape = {1, channels}, .filler = filler, .role = role, .is_bias = is_bias});
    return along(1, x, reshape(blob, {channels}));
  };
  const Value slope = affine(config.slope_filler(), false);
  const Value bias = affine(config.bias_filler(), true);
  const RunningStatistics running{
      .mean = statistic(layer, {1, channels}),
      .variance = statistic(layer, {1, channels}, frozen ? 1 : 0),
      .decay = config.momentum(),
      .gain = 1 - config.momentum(),
      .unbiased = is_sync_bn || config.engine() == proto::BNParameter::CUDNN};
  const BatchNormSettings settings{config.eps(), is_sync_bn,
                                   is_sync_bn || layer.synchronizes_batch_norm()};
  const Value standard = layer.training() && !frozen && !config.use_global_stats()
                             ? norm_by_batch(layer, x, settings, running)
                             : fixed_norm(x, running.mean, running.variance, config.eps());
  return {standard * slope + bias};
}

LayerTraits batch_norm_traits(const proto::LayerParameter& layer) {
  const proto::BatchNormParameter& config = layer.batch_norm_param();
  return {.blob_names = {},
          .is_channel_affine = !config.has_use_global_stats() || config.use_global_stats()};
}

const LayerTraits kForkTraits{.is_norm = true, .is_channel_affine = true};

const Registration kBatchNormLayers{
    {"BatchNorm", batch_norm_layer, 1, 1, batch_norm_traits},
    {"BN", [](Layer& layer) { return fork_batch_norm(layer, false); }, 1, 1, kForkTraits},
    {"SyncBN", [](Layer& layer) { return fork_batch_norm(layer, true); }, 1, 1, kForkTraits},
};

}  // namespace
}  // namespace lockstep::inline layers
