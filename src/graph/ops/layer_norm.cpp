// Normalisation of each position by the statistics of its own features.
#include "core/error.h"
#include "graph/ops/view.h"

namespace lockstep::inline graph {
namespace {

Axes feature_axes(Value x, Value scale) {
  return axes_from(x.shape().rank() - scale.shape().rank(), x);
}

// The inputs are x, the scale and the shift. The outputs are y, the mean and the inverse deviation.
// It is an op for the sake of its gradient, which takes fewer sums than that of its parts would.
class LayerNormOp final : public CompositeOp {
 public:
  explicit LayerNormOp(float epsilon) : epsilon_(epsilon) {}

  Values decompose(const Values& inputs) const override {
    const Value x = inputs[0], scale = inputs[1], shift = inputs[2];
    const Axes features = feature_axes(x, scale);
    const Value center = mean(x, features);
    const Value centered = x - center;
    const Value inverse_deviation = 1 / sqrt(mean(square(centered), features) + epsilon_);
    return {centered * inverse_deviation * scale + shift, center, inverse_deviation};
  }

  Values gradient(const Backward& node) const override {
    const Value x = node.inputs[0], scale = node.inputs[1];
    const Value dy = node.gradients[0], inverse_deviation = node.outputs[2];
    const Axes features = feature_axes(x, scale);
    Axes positions = axes_from(0, x);
    positions.resize(features.empty() ? positions.size() : features.front());

    const Value standard = (x - node.outputs[1]) * inverse_deviation;
    const Value scaled = dy * scale;
    const Value centered =
        scaled - mean(scaled, features) - standard * mean(scaled * standard, features);
    return {centered * inverse_deviation, reshape(sum(dy * standard, positions), scale.shape()),
            reshape(sum(dy, positions), scale.shape())};
  }

  bool passes_type(int input) const override { return input == 0; }
  bool keeps_fp32(int output) const override { return output > 0; }

  AxisRole axis_role(const Graph& graph, const Node& node, int input, int axis) const override {
    const int features = graph[node.inputs[1]].shape.rank();
    return AxisRole::parallel_if(input == 0 && axis < graph[node.inputs[0]].shape.rank() - features,
                                 axis);
  }

 private:
  float epsilon_;
};

}  // namespace

Value layer_norm(Value x, Value scale, Value shift, float epsilon) {
  const Shape& shape = x.shape();
  const int first = shape.rank() - scale.shape().rank();
  if (first < 0 || shape.slice(first, shape.rank()) != scale.shape() ||
      shift.shape() != scale.shape() || scale.shape().count() == 0)
    fail("a scale of {} and a shift of {} do not cover the last axes of {}.", scale.shape(),
         shift.shape(), shape);
  const Shape statistics =
      shape.slice(0, first).joined(Shape(std::vector<Index>(scale.shape().rank(), 1)));
  return x.graph().add(std::make_shared<LayerNormOp>(epsilon),
                       {in_layout(x, Layout::Plain), scale, shift},
                       {{shape}, {statistics}, {statistics}})[0];
}

}  // namespace lockstep::inline graph
