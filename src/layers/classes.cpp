#include "layers/classes.h"

#include <cmath>

#include "graph/ops/along.h"

namespace lockstep::inline layers {

Value log_softmax(Value x, int axis) {
  const Value shifted = x - largest(x, {axis});
  return shifted - log(sum(exp(shifted), {axis}));
}

Labels::Labels(Layer& layer, Value scores, int class_axis, std::optional<int> ignored,
               Value labels) {
  axis = scores.shape().axis(class_axis);
  const Shape one_each = scores.shape().with(axis, 1);
  if (labels.shape().count() != one_each.count()) {
    fail(
        "scores of {} need {}, but \"{}\" is {}. List the scores first and the labels second, and "
        "check any Reshape of the batch axis. From a table, choose one column with label_columns.",
        scores.shape(), counted(one_each.count(), "label"), layer.config().bottom(1),
        labels.shape());
  }
  indices = reshape(layer.indices(labels, scores.shape()[axis], ignored), one_each);
  one_hot = equal(indices, positions_along(axis, scores));
  valid = greater(indices, -1);
}

Value matching_bottom(Layer& layer, int index) {
  const Shape& first = layer.bottom(0).shape();
  const Shape& other = layer.bottom(index).shape();
  if (first[0] != other[0] || first.count() != other.count()) {
    fail("bottom \"{}\" is {}, but \"{}\" is {}. They need the same samples and size.",
         layer.config().bottom(0), first, layer.config().bottom(index), other);
  }
  return reshape(layer.bottom(index), first);
}

Value is_not_ignored(Value targets, std::optional<int> ignored) {
  return 1 - equal(targets, ignored ? static_cast<double>(*ignored) : NAN);
}

Value weights_along(int axis, Value scores, std::string_view field,
                    const google::protobuf::RepeatedField<float>& weights) {
  const Index count = scores.shape()[axis];
  if (weights.size() != count) {
    fail("{} has {}, but the scores have {}. Give one for each.", field,
         counted(weights.size(), "number"), counted(count, "channel"));
  }
  if (!std::ranges::all_of(weights, [](float x) { return std::isfinite(x) && x >= 0; }))
    fail("{} must be finite, and not negative.", field);
  return along(axis, scores, constant(scores, {{count}, {weights.begin(), weights.end()}}));
}

Value normalized_loss(Layer& layer, Value total, Value valid, int class_axis,
                      proto::LossParameter::NormalizationMode by_default) {
  using Loss = proto::LossParameter;
  const Loss& config = layer.config().loss_param();
  Loss::NormalizationMode mode = by_default;
  if (config.has_normalize()) mode = config.normalize() ? Loss::VALID : Loss::BATCH_SIZE;
  if (config.has_normalization()) mode = config.normalization();
  // Then the count is known without a look at the labels.
  if (mode == Loss::VALID && !config.has_ignore_label() && config.class_weight().empty())
    mode = Loss::FULL;
  switch (mode) {
    case Loss::VALID: return layer.mean_over_ranks(total, sum(valid));
    case Loss::FULL: return layer.mean_over_ranks(total, valid.shape().count());
    case Loss::BATCH_SIZE: return layer.mean_over_ranks(total, valid.shape().count(0, class_axis));
    default: return layer.sum_over_ranks(total);
  }
}

}  // namespace lockstep::inline layers
