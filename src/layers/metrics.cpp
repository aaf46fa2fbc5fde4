// Layers that measure a net, and have no gradient.
#include <cmath>

#include "graph/ops/along.h"
#include "graph/ops/collective.h"
#include "layers/classes.h"
#include "layers/compositions.h"

namespace lockstep::inline layers {
namespace {

Value per_class(Value x, int axis) {
  Axes others = axes_from(0, x);
  others.erase(others.begin() + axis);
  return reshape(sum(x, others), {x.shape()[axis]});
}

Values accuracy_layer(Layer& layer) {
  const proto::AccuracyParameter& config = layer.config().accuracy_param();
  const Value scores = layer.bottom(0);
  const Labels labels(layer, scores, config.axis(), ignored_label(config));
  const Index classes = scores.shape()[labels.axis];
  if (config.top_k() < 1 || config.top_k() > classes) {
    fail("top_k is {}, but must be from 1 to the {} classes.", config.top_k(), classes);
  }
  // A class that ties with the labelled one counts against it.
  const Value beaten = sum(greater(labels.pick(scores), scores), {labels.axis});
  const Value correct = labels.valid * greater(beaten, classes - config.top_k() - 1);
  return {layer.mean_over_ranks(sum(correct), sum(labels.valid)),
          layer.mean_over_ranks(per_class(labels.one_hot * correct, labels.axis),
                                per_class(labels.one_hot, labels.axis))};
}

// From the classes' numerators and then their denominators. NaN for a class that is neither present
// nor predicted.
Tensor class_ratios(const Tensor& counts) {
  Tensor ratios(Shape{counts.shape[0] / 2});
  for (std::size_t i = 0; i < ratios.values.size(); ++i) {
    const float denominator = counts.values[ratios.values.size() + i];
    ratios.values[i] = denominator > 0 ? counts.values[i] / denominator : NAN;
  }
  return ratios;
}

Tensor mean_ratio(const Tensor& counts) {
  std::vector<float> ratios = class_ratios(counts).values;
  std::erase_if(ratios, [](float ratio) { return std::isnan(ratio); });
  Tensor result(Shape{});
  for (const float ratio : ratios) result.values[0] += ratio / static_cast<float>(ratios.size());
  return result;
}

// The mean of the classes' ratios, and then those ratios. The tops come from the counts of this
// batch on all ranks, and a test's results from their sum over its batches.
Values ratios_of_counts(Layer& layer, Value numerators, Value denominators) {
  const Value counts = all_reduce(concat({numerators, denominators}, 0));
  const Values totals = split(counts, 0, std::vector(2, numerators.shape()[0]));
  const Value is_seen = greater(totals[1], 0);
  const Value ratios = where(is_seen, totals[0] / totals[1], 0);
  const Value mean = sum(ratios) / where(sum(is_seen), sum(is_seen), 1);
  return {layer.counted_metric(mean, {counts, mean_ratio}),
          layer.counted_metric(where(is_seen, ratios, NAN), {counts, class_ratios})};
}

Values mean_iou_layer(Layer& layer) {
  const proto::AccuracyParameter& config = layer.config().accuracy_param();
  const Value scores = stop_gradient(layer.bottom(0));
  const Labels labels(layer, scores, config.axis(), ignored_label(config));
  const Value best = top_k(scores, labels.axis, 1).positions;
  const Value predicted = labels.valid * equal(positions_along(labels.axis, scores), best);
  const Value both = per_class(predicted * labels.one_hot, labels.axis);
  return ratios_of_counts(layer, both, per_class(predicted + labels.one_hot, labels.axis) - both);
}

// The scores are logits, so a label is predicted where its score is above 0.
Values f1_score_layer(Layer& layer) {
  const proto::AccuracyParameter& config = layer.config().accuracy_param();
  const Value scores = stop_gradient(layer.bottom(0));
  const Value targets = stop_gradient(matching_bottom(layer, 1));
  const int axis = scores.shape().axis(config.axis());
  const Value valid = is_not_ignored(targets, ignored_label(config));
  const Value predicted = valid * greater(scores, 0);
  const Value present = valid * greater(targets, 0.5);
  return ratios_of_counts(layer, 2 * per_class(predicted * present, axis),
                          per_class(predicted + present, axis));
}

LayerTraits metric_traits(const proto::LayerParameter& layer) {
  return {.role = LayerRole::Metric,
          .comparison = Comparison{.use = TopUse::ClassLabels,
                                   .ignore_label = ignored_label(layer.accuracy_param())}};
}

LayerTraits accuracy_traits(const proto::LayerParameter& layer) {
  LayerTraits traits = metric_traits(layer);
  traits.reads_mixed_labels = true;
  return traits;
}

LayerTraits f1_score_traits(const proto::LayerParameter& layer) {
  LayerTraits traits = metric_traits(layer);
  traits.comparison->use = traits.comparison->ignore_label ? TopUse::Ids : TopUse::Numbers;
  return traits;
}

const Registration kMetricLayers{
    {"Accuracy", accuracy_layer, 2, {1, 2}, accuracy_traits},
    {"MeanIoU", mean_iou_layer, 2, {1, 2}, metric_traits},
    {"F1Score", f1_score_layer, 2, {1, 2}, f1_score_traits},
};

}  // namespace
}  // namespace lockstep::inline layers
