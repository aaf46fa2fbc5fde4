// Layers that measure a net, and have no gradient.
#include "layers/classes.h"

namespace lockstep {
namespace {

Values accuracy_layer(Layer& layer) {
  const proto::AccuracyParameter& config = layer.config().accuracy_param();
  const Value scores = layer.bottom(0);
  const Labels labels(layer, config.axis(), ignored_label(config));
  const Index classes = scores.shape()[labels.axis];
  if (config.top_k() < 1 || config.top_k() > classes) {
    fail("top_k is {}, but must be from 1 to the {} classes.", config.top_k(), classes);
  }
  // A class that ties with the labelled one counts against it.
  const Value beaten = sum(greater(labels.pick(scores), scores), {labels.axis});
  const Value correct = labels.valid * greater(beaten, classes - config.top_k() - 1);
  Values tops{layer.mean_over_ranks(sum(correct), sum(labels.valid))};
  if (layer.top_count() > 1) {
    Axes others = axes_from(0, scores);
    others.erase(others.begin() + labels.axis);
    const auto per_class = [&](Value x) { return reshape(sum(x, others), {classes}); };
    tops.push_back(
        layer.mean_over_ranks(per_class(labels.one_hot * correct), per_class(labels.one_hot)));
  }
  return tops;
}

const Registration kMetricLayers{{"Accuracy", accuracy_layer, 2, {1, 2}}};

}  // namespace
}  // namespace lockstep
