// Softmax, alone and with its loss.
#include <cfloat>
#include <cmath>

#include "layers/classes.h"

namespace lockstep {
namespace {

Value softmax(Value x, int axis) {
  const Value powers = exp(x - largest(x, {axis}));
  return powers / sum(powers, {axis});
}

Values softmax_layer(Layer& layer) {
  return {softmax(layer.bottom(0), layer.config().softmax_param().axis())};
}

Values softmax_with_loss_layer(Layer& layer) {
  const Value scores = layer.bottom(0);
  const Labels labels(layer, layer.config().softmax_param().axis(),
                      ignored_label(layer.config().loss_param()));
  const Value exact = -labels.pick(log_softmax(scores, labels.axis));
  // Caffe takes no probability to be below FLT_MIN in the loss, but does in the gradient.
  const Value fixed = stop_gradient(exact);
  const double most = -std::log(FLT_MIN);
  const Value losses = where(greater(fixed, most), most + (exact - fixed), exact);
  return {
      normalized_loss(layer, sum(losses), labels.valid, labels.axis, proto::LossParameter::VALID),
      softmax(scores, labels.axis)};
}

const Registration kSoftmaxLayers{
    {"Softmax", softmax_layer},
    {.name = "SoftmaxWithLoss",
     .build = softmax_with_loss_layer,
     .bottoms = 2,
     .tops = {1, 2},
     .is_loss = true},
};

}  // namespace
}  // namespace lockstep
