// Normalisation of each position by the statistics of its own features.
#include "core/error.h"
#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

// The inputs are x, the scale and the shift. The outputs are y, the mean and the inverse deviation.
class LayerNormOp final : public Op {
 public:
  explicit LayerNormOp(float epsilon) : epsilon_(epsilon) {}

  Values gradient(const Backward& node) const override {
    const Value x = node.inputs[0], scale = node.inputs[1];
    const Value dy = node.gradients[0], inverse_deviation = node.outputs[2];
    const int first = x.shape().rank() - scale.shape().rank();
    const Axes features = axes_from(first, x);
    Axes positions = axes_from(0, x);
    positions.resize(first);

    const Value standard = (x - node.outputs[1]) * inverse_deviation;
    const Value scaled = dy * scale;
    const Value centered =
        scaled - mean(scaled, features) - standard * mean(scaled * standard, features);
    return {centered * inverse_deviation, reshape(sum(dy * standard, positions), scale.shape()),
            reshape(sum(dy, positions), scale.shape())};
  }

  std::optional<Layout> layout() const override { return Layout::Plain; }
  bool passes_type(int input) const override { return input == 0; }
  bool may_overwrite(int input) const override { return input == 0; }

  AxisRole axis_role(const Graph& graph, const Node& node, int input, int axis) const override {
    const int features = graph[node.inputs[1]].shape.rank();
    return AxisRole::parallel_if(input == 0 && axis < graph[node.inputs[0]].shape.rank() - features,
                                 axis);
  }

  void lower(Lowering& node) const override {
    const TypedPointer x = node.input(0).numbers();
    float* const mean = node.output(1).floats();
    float* const inverse_deviation = node.output(2).floats();
    const Index rows = node.output(1).shape().count();
    const Index columns = node.input(1).shape().count();
    if (rows == 0) return;
    node.launch(RowStatistics{{}, x, mean, inverse_deviation, columns, epsilon_},
                {1, columns, rows});
    node.launch(NormalizeRows{{},
                              x,
                              mean,
                              inverse_deviation,
                              node.input(1).floats(),
                              node.input(2).floats(),
                              node.output().numbers(),
                              columns},
                {rows, columns});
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
  return x.graph().add(std::make_shared<LayerNormOp>(epsilon), {x, scale, shift},
                       {{shape}, {statistics}, {statistics}})[0];
}

}  // namespace lockstep::inline graph
