#include "layers/classes.h"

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

Value normalized_loss(Layer& layer, Value total, Value valid, int class_axis,
                      proto::LossParameter::NormalizationMode by_default) {
  using Loss = proto::LossParameter;
  const Loss& config = layer.config().loss_param();
  Loss::NormalizationMode mode = by_default;
  if (config.has_normalize()) mode = config.normalize() ? Loss::VALID : Loss::BATCH_SIZE;
  if (config.has_normalization()) mode = config.normalization();
  // Then the count is known without a look at the labels.
  if (mode == Loss::VALID && !config.has_ignore_label()) mode = Loss::FULL;
  switch (mode) {
    case Loss::VALID: return layer.mean_over_ranks(total, sum(valid));
    case Loss::FULL: return layer.mean_over_ranks(total, valid.shape().count());
    case Loss::BATCH_SIZE: return layer.mean_over_ranks(total, valid.shape().count(0, class_axis));
    default: return layer.sum_over_ranks(total);
  }
}

}  // namespace lockstep::inline layers
