// Softmax, and the losses of scores against a class label.
#include <cfloat>
#include <cmath>

#include "formats/caffe/blob.h"
#include "graph/ops/softmax.h"
#include "layers/classes.h"

namespace lockstep::inline layers {
namespace {

constexpr auto kByValidLabels = proto::LossParameter::VALID;
constexpr double kLeastProbability = 1e-20;  // In all losses but SoftmaxWithLoss.

// Caffe bounds a probability from below in a loss, but not in its gradient.
Value at_least(double least, Value x) {
  return with_gradient(where(greater(least, x), least, x), x,
                       [](Value gradient) { return gradient; });
}

// For the losses that take everything after axis 0 as the classes.
Value flat_scores(const Layer& layer) {
  const Shape& shape = layer.bottom(0).shape();
  return reshape(layer.bottom(0), {shape[0], shape.count(1)});
}

Values softmax_layer(Layer& layer) {
  return {softmax(layer.bottom(0), layer.config().softmax_param().axis())};
}

Values softmax_with_loss_layer(Layer& layer) {
  const proto::LossParameter& config = layer.config().loss_param();
  const Value scores = layer.bottom(0);
  const Labels labels(layer, scores, layer.config().softmax_param().axis(), ignored_label(config));
  const Value logs = log_softmax(scores, labels.axis);
  const float smoothing = config.label_smoothing();
  if (!(smoothing >= 0 && smoothing <= 1)) fail("label_smoothing must be from 0 to 1.");
  const Value class_weights =
      config.class_weight().empty()
          ? Value()
          : weights_along(labels.axis, scores, "class_weight", config.class_weight());
  const auto weight_of = [&](const Labels& targets) {
    if (!class_weights) return targets.valid;
    return take(reshape(class_weights, {config.class_weight_size()}), 0, targets.indices);
  };
  const auto likelihood_of = [&](const Labels& targets) {
    Value picked =
        at_least(std::log(FLT_MIN), log_likelihood(scores, targets.indices, labels.axis));
    if (class_weights) picked = weight_of(targets) * picked;
    if (smoothing == 0) return picked;
    const Value spread = mean(class_weights ? class_weights * logs : logs, {labels.axis});
    return (1 - smoothing) * picked + smoothing * where(targets.valid, spread, 0);
  };
  Value likelihood = likelihood_of(labels);
  Value valid = weight_of(labels);
  if (const std::optional<LabelMix> mix = layer.mix_of(1)) {
    const Labels others(layer, scores, labels.axis, ignored_label(config), mix->partner_labels);
    const Value share = reshape(mix->own_share, valid.shape());
    likelihood = share * likelihood + (1 - share) * likelihood_of(others);
    valid = share * valid + (1 - share) * weight_of(others);
  }
  return {normalized_loss(layer, -sum(likelihood), valid, labels.axis, kByValidLabels),
          softmax(scores, labels.axis)};
}

Values multinomial_logistic_loss_layer(Layer& layer) {
  const Value probabilities = flat_scores(layer);
  const Value picked = Labels(layer, probabilities, 1, std::nullopt).pick(probabilities);
  return {layer.mean_over_ranks(-sum(log(at_least(kLeastProbability, picked))),
                                probabilities.shape()[0])};
}

// Row `label` of a matrix weights the logarithms of all classes' probabilities.
Values infogain_loss_layer(Layer& layer) {
  const proto::InfogainLossParameter& config = layer.config().infogain_loss_param();
  const Value scores = layer.bottom(0);
  const Labels labels(layer, scores, config.axis(), ignored_label(layer.config().loss_param()));
  if (layer.bottoms().size() < 3 && !config.has_source())
    fail("give the matrix as a source or a third bottom.");
  const Value matrix = layer.bottoms().size() > 2
                           ? stop_gradient(layer.bottom(2))
                           : constant(scores, read_blob_file(config.source()));
  const Shape& shape = scores.shape();
  const Index classes = shape[labels.axis];
  const Shape positions{shape.count(0, labels.axis), shape.count(labels.axis + 1)};
  const Value rows =
      take(reshape(matrix, {classes, classes}), 0, reshape(labels.indices, positions));
  const Value logs = at_least(std::log(kLeastProbability), log_softmax(scores, labels.axis));
  const Value total = -sum(reshape(transpose(rows, {0, 2, 1}), shape) * logs);
  return {normalized_loss(layer, total, labels.valid, labels.axis, kByValidLabels),
          softmax(scores, labels.axis)};
}

Values hinge_loss_layer(Layer& layer) {
  const Value scores = flat_scores(layer);
  const Value margins =
      relu(1 + where(Labels(layer, scores, 1, std::nullopt).one_hot, -scores, scores));
  const bool squares = layer.config().hinge_loss_param().norm() == proto::HingeLossParameter::L2;
  return {layer.mean_over_ranks(sum(squares ? square(margins) : margins), scores.shape()[0])};
}

LayerTraits class_loss_traits(std::optional<int> ignored = std::nullopt) {
  return {.role = LayerRole::Loss,
          .comparison = Comparison{.use = TopUse::ClassLabels, .ignore_label = ignored}};
}

LayerTraits infogain_loss_traits(const proto::LayerParameter& layer) {
  return class_loss_traits(ignored_label(layer.loss_param()));
}

LayerTraits softmax_with_loss_traits(const proto::LayerParameter& layer) {
  LayerTraits traits = class_loss_traits(ignored_label(layer.loss_param()));
  traits.comparison->activation = "Softmax";
  traits.reads_mixed_labels = true;
  return traits;
}

const Registration kClassLosses{
    {"Softmax", softmax_layer, 1, 1, LayerTraits{.gives_probabilities = true}},
    {"SoftmaxWithLoss", softmax_with_loss_layer, 2, {1, 2}, softmax_with_loss_traits},
    {"MultinomialLogisticLoss", multinomial_logistic_loss_layer, 2, 1, class_loss_traits()},
    {"InfogainLoss", infogain_loss_layer, {2, 3}, {1, 2}, infogain_loss_traits},
    {"HingeLoss", hinge_loss_layer, 2, 1, class_loss_traits()},
};

}  // namespace
}  // namespace lockstep::inline layers
