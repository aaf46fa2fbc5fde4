// Losses that compare two blobs element by element.
#include "layers/classes.h"
#include "layers/compositions.h"

namespace lockstep::inline layers {
namespace {

Value difference_of_bottoms(Layer& layer) { return layer.bottom(0) - matching_bottom(layer, 1); }

Values euclidean_loss_layer(Layer& layer) {
  const Value error = difference_of_bottoms(layer);
  return {layer.mean_over_ranks(sum(square(error)) / 2, error.shape()[0])};
}

// A third bottom weights the errors, and Faster R-CNN's fourth the losses.
Values smooth_l1_loss_layer(Layer& layer) {
  const auto weights = [&](int index) { return stop_gradient(matching_bottom(layer, index)); };
  const std::size_t bottoms = layer.bottoms().size();
  Value error = difference_of_bottoms(layer);
  if (bottoms == 3) {  // The MPI fork leaves these weights out of the gradient.
    error = with_gradient(error * weights(2), error, [](Value gradient) { return gradient; });
  }
  if (bottoms == 4) error = error * weights(2);
  const float sigma = layer.config().smooth_l1_loss_param().sigma();
  const double bend = 1.0 / (sigma * sigma);
  const Value size = abs(error);
  const Value losses = where(greater(bend, size), square(error) / (2 * bend), size - bend / 2);
  return {
      layer.mean_over_ranks(sum(bottoms == 4 ? losses * weights(3) : losses), error.shape()[0])};
}

Values contrastive_loss_layer(Layer& layer) {
  const proto::ContrastiveLossParameter& config = layer.config().contrastive_loss_param();
  const Value error = difference_of_bottoms(layer);
  const Index pairs = error.shape()[0];
  if (layer.bottom(2).shape().count() != pairs)
    fail("the third bottom needs one label for each pair.");
  const Value similar = greater(
      layer.indices(abs(reshape(layer.bottom(2), {pairs})), kExactInFloat, std::nullopt), 0);
  const Value squared = reshape(sum(square(error), axes_from(1, error)), {pairs});
  // Caffe's 1e-4 keeps the gradient of an identical pair finite.
  const Value root = sqrt(squared);
  const Value distance =
      with_gradient(root, squared, [=](Value gradient) { return gradient / (2 * (root + 1e-4)); });
  const Value apart = config.legacy_version() ? relu(config.margin() - squared)
                                              : square(relu(config.margin() - distance));
  return {layer.mean_over_ranks(sum(where(similar, squared, apart)) / 2, pairs)};
}

Values sigmoid_cross_entropy_loss_layer(Layer& layer) {
  const Value x = layer.bottom(0);
  const Value target = stop_gradient(matching_bottom(layer, 1));
  const Value valid = is_not_ignored(target, ignored_label(layer.config().loss_param()));
  Value losses = softplus(x) - x * target;
  if (const auto& weights = layer.config().loss_param().pos_weight(); !weights.empty()) {
    // The loss of a positive target is softplus(-x), which the line above has counted once.
    const Value flat = reshape(x, {1, x.shape().count()});
    const bool is_shared = weights.size() == 1 || x.shape().rank() < 2;
    const Value weight = is_shared ? reshape(weights_along(0, flat, "pos_weight", weights), {})
                                   : weights_along(1, x, "pos_weight", weights);
    losses = losses + (weight - 1) * target * softplus(-x);
  }
  return {normalized_loss(layer, sum(where(valid, losses, 0)), valid, 1,
                          proto::LossParameter::BATCH_SIZE)};
}

LayerTraits loss_traits(Comparison comparison, FlatBottom flat_bottom = FlatBottom::Passes) {
  return {.role = LayerRole::Loss, .comparison = std::move(comparison), .flat_bottom = flat_bottom};
}

LayerTraits sigmoid_cross_entropy_loss_traits(const proto::LayerParameter& layer) {
  const std::optional<int> ignored = ignored_label(layer.loss_param());
  return loss_traits({.use = ignored ? TopUse::Ids : TopUse::Numbers,
                      .ignore_label = ignored,
                      .activation = "Sigmoid"});
}

const Registration kRegressionLosses{
    {"EuclideanLoss", euclidean_loss_layer, 2, 1, loss_traits({.use = TopUse::Numbers})},
    {"SmoothL1Loss",
     smooth_l1_loss_layer,
     {2, 4},
     1,
     loss_traits({.use = TopUse::Numbers, .later_bottoms_are_weights = true})},
    {"ContrastiveLoss", contrastive_loss_layer, 3, 1,
     loss_traits({.target = 2}, FlatBottom::IsMultiplied)},
    {"SigmoidCrossEntropyLoss", sigmoid_cross_entropy_loss_layer, 2, 1,
     sigmoid_cross_entropy_loss_traits},
};

}  // namespace
}  // namespace lockstep::inline layers
