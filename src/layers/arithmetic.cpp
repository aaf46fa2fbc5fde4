// The layers that are a plain formula of each element.
#include <cmath>

#include "graph/ops/elementwise.h"
#include "layers/compositions.h"
#include "layers/layer.h"

namespace lockstep::inline layers {
namespace {

Value scaled_and_shifted(const Layer& layer, const auto& config) {
  const Value x = config.scale() == 1 ? layer.bottom(0) : config.scale() * layer.bottom(0);
  return config.shift() == 0 ? x : x + config.shift();
}

// A base of -1 stands for e.
double log_of_base(float base) {
  if (base == -1) return 1;
  if (!(base > 0)) fail("base is {}, but must be above 0, or -1 for e.", base);
  return std::log(base);
}

Values power_layer(Layer& layer) {
  const proto::PowerParameter& config = layer.config().power_param();
  return {pow(scaled_and_shifted(layer, config), config.power())};
}

Values exp_layer(Layer& layer) {
  const proto::ExpParameter& config = layer.config().exp_param();
  return {exp(log_of_base(config.base()) * scaled_and_shifted(layer, config))};
}

Values log_layer(Layer& layer) {
  const proto::LogParameter& config = layer.config().log_param();
  if (config.base() == 1) fail("base is 1, which has no logarithms. Use another, or -1 for e.");
  return {log(scaled_and_shifted(layer, config)) / log_of_base(config.base())};
}

Values abs_val_layer(Layer& layer) { return {abs(layer.bottom(0))}; }

Values threshold_layer(Layer& layer) {
  return {greater(layer.bottom(0), layer.config().threshold_param().threshold())};
}

Values clip_layer(Layer& layer) {
  const proto::ClipParameter& config = layer.config().clip_param();
  if (!layer.config().has_clip_param() || config.min() > config.max()) {
    fail("clip_param needs a min, and a max that is not below it.");
  }
  return {at_least(at_most(layer.bottom(0), config.max()), config.min())};
}

Values where_layer(Layer& layer) {
  return {where(layer.bottom(0), layer.bottom(1), layer.bottom(2))};
}

const Registration kArithmeticLayers{
    {"Power", power_layer},
    {"Exp", exp_layer},
    {"Log", log_layer},
    {"AbsVal", abs_val_layer, 1, 1, LayerTraits{.flat_bottom = FlatBottom::Blocks}},
    {"Threshold", threshold_layer, 1, 1, LayerTraits{.makes_ids = true}},
    {"Clip", clip_layer},
    {"Where", where_layer, 3},
};

}  // namespace
}  // namespace lockstep::inline layers
