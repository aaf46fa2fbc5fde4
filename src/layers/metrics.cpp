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

// From the intersections and then the unions. NaN for a class that is neither present nor
// predicted.
Tensor class_ious(const Tensor& counts) {
  Tensor ious(Shape{counts.shape[0] / 2});
  for (std::size_t i = 0; i < ious.values.size(); ++i) {
    const float either = counts.values[ious.values.size() + i];
    ious.values[i] = either > 0 ? counts.values[i] / either : NAN;
  }
  return ious;
}

Tensor mean_iou(const Tensor& counts) {
  std::vector<float> ious = class_ious(counts).values;
  std::erase_if(ious, [](float iou) { return std::isnan(iou); });
  Tensor result(Shape{});
  for (const float iou : ious) result.values[0] += iou / static_cast<float>(ious.size());
  return result;
}

// The counts are a confusion matrix's diagonal and margins. The tops come from those of this
// batch on all ranks, and a test's results from their sum over its batches.
Values mean_iou_layer(Layer& layer) {
  const proto::AccuracyParameter& config = layer.config().accuracy_param();
  const Value scores = stop_gradient(layer.bottom(0));
  const Labels labels(layer, scores, config.axis(), ignored_label(config));
  const Value best = top_k(scores, labels.axis, 1).positions;
  const Value predicted = labels.valid * equal(positions_along(labels.axis, scores), best);
  const Value both = per_class(predicted * labels.one_hot, labels.axis);
  const Value either = per_class(predicted + labels.one_hot, labels.axis) - both;
  const Value counts = all_reduce(concat({both, either}, 0));
  const Values totals = split(counts, 0, std::vector(2, both.shape()[0]));
  const Value is_seen = greater(totals[1], 0);
  const Value ious = where(is_seen, totals[0] / totals[1], 0);
  const Value mean = sum(ious) / where(sum(is_seen), sum(is_seen), 1);
  return {layer.counted_metric(mean, {counts, mean_iou}),
          layer.counted_metric(where(is_seen, ious, NAN), {counts, class_ious})};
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

const Registration kMetricLayers{
    {"Accuracy", accuracy_layer, 2, {1, 2}, accuracy_traits},
    {"MeanIoU", mean_iou_layer, 2, {1, 2}, metric_traits},
};

}  // namespace
}  // namespace lockstep::inline layers
