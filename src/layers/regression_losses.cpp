// Losses on the difference of two blobs.
#include "layers/layer.h"

namespace lockstep {
namespace {

Value difference_of_bottoms(Layer& layer) {
  const Value a = layer.bottom(0);
  const Value b = layer.bottom(1);
  if (a.shape()[0] != b.shape()[0] || a.shape().count() != b.shape().count()) {
    fail("bottom \"{}\" is {}, but \"{}\" is {}. They need the same samples and size.",
         layer.config().bottom(0), a.shape(), layer.config().bottom(1), b.shape());
  }
  return a - reshape(b, a.shape());
}

Values euclidean_loss_layer(Layer& layer) {
  const Value error = difference_of_bottoms(layer);
  return {layer.mean_over_ranks(sum(square(error)) / 2, error.shape()[0])};
}

const Registration kRegressionLosses{
    {.name = "EuclideanLoss", .build = euclidean_loss_layer, .bottoms = 2, .is_loss = true},
};

}  // namespace
}  // namespace lockstep
