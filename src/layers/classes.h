// What the layers share that compare scores with labels.
#pragma once

#include <optional>

#include "layers/layer.h"

namespace lockstep::inline layers {

Value log_softmax(Value x, int axis);

// The second bottom's labels, lined up with the scores.
struct Labels {
  Labels(Layer& layer, Value scores, int class_axis, std::optional<int> ignored)
      : Labels(layer, scores, class_axis, ignored, layer.bottom(1)) {}
  Labels(Layer& layer, Value scores, int class_axis, std::optional<int> ignored, Value labels);

  // The scores of the labelled classes, or 0 where a label is ignored.
  Value pick(Value scores) const { return sum(where(one_hot, scores, 0), {axis}); }

  int axis;
  Value one_hot;  // In the scores' shape.
  Value indices;  // In that shape with one class. -1 where a label is ignored.
  Value valid;    // 1 where it is not.
};

template <class Config>
std::optional<int> ignored_label(const Config& config) {
  return config.has_ignore_label() ? std::optional(config.ignore_label()) : std::nullopt;
}

// A bottom that has a number for each element of the first, in the shape of the first.
Value matching_bottom(Layer& layer, int index);
// 1 or 0 for each target.
Value is_not_ignored(Value targets, std::optional<int> ignored);

// A loss's weights from this field, lined up with an axis of the scores. Throws Error unless there
// is one for each place along it, and none is negative.
Value weights_along(int axis, Value scores, std::string_view field,
                    const google::protobuf::RepeatedField<float>& weights);

// Divides a loss's total as loss_param says. `valid` has each label's weight, and the axes before
// `class_axis` are the batch.
Value normalized_loss(Layer& layer, Value total, Value valid, int class_axis,
                      proto::LossParameter::NormalizationMode by_default);

}  // namespace lockstep::inline layers
