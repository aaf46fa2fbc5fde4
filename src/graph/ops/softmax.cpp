#include "graph/ops/softmax.h"

#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

// The inputs are the scores, their maxima and the labels. The outputs are the log-likelihoods and
// the sums of the exponentials. The backward op also takes those sums and the gradient.
class LikelihoodOp final : public Op {
 public:
  LikelihoodOp(int axis, bool backward) : axis_(axis), backward_(backward) {}

  int axis() const { return axis_; }
  bool is_backward() const { return backward_; }

  Values gradient(const Backward& node) const override {
    Values inputs = node.inputs;
    inputs.insert(inputs.end(), {node.outputs[1], node.gradients[0]});
    return {inputs[0].graph().add(std::make_shared<LikelihoodOp>(axis_, true), inputs,
                                  inputs[0].shape())};
  }

  std::optional<Layout> layout() const override {
    return axis_ == 1 ? Layout::ChannelsLast : Layout::Plain;
  }
  bool takes_half(int input) const override { return input == 0; }
  bool may_overwrite(int input) const override { return backward_ && input == 0; }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int /*input*/,
                     int axis) const override {
    return AxisRole::parallel_if(axis != axis_, axis);
  }

  void lower(Lowering& node) const override {
    const Index rows = node.input(1).shape().count();
    const LabelledScores scores{
        node.input(0).numbers(), node.input(1).floats(), node.input(2).floats(),
        (backward_ ? node.input(3) : node.output(1)).floats(), node.input(0).shape()[axis_]};
    if (rows == 0) return;
    backward_
        ? node.launch(
              LogLikelihoodGradient{{}, scores, node.input(4).floats(), node.output().numbers()},
              {rows, scores.classes})
        : node.launch(LogLikelihood{{}, scores, node.output().floats()}, {1, scores.classes, rows});
  }

 private:
  int axis_;  // The axis of the classes: the last axis, or axis 1.
  bool backward_;
};

}  // namespace

Value softmax(Value x, int axis) {
  const Value powers = exp(x - largest(x, {axis}));
  return powers / sum(powers, {axis});
}

Value log_likelihood(Value scores, Value labels, int axis) {
  const Shape& shape = scores.shape();
  if (axis != 1 && axis != shape.rank() - 1) {
    const Shape folded{shape.count(0, axis), shape[axis], shape.count(axis + 1)};
    return reshape(log_likelihood(reshape(scores, folded), reshape(labels, folded.with(1, 1)), 1),
                   labels.shape());
  }
  return scores.graph().add(std::make_shared<LikelihoodOp>(axis, false),
                            {scores, largest(scores, {axis}), labels},
                            std::vector(2, ValueInfo{.shape = labels.shape()}))[0];
}

std::optional<int> class_axis_of_likelihood(const Node& node) {
  const auto* op = node.as<LikelihoodOp>();
  return op != nullptr && !op->is_backward() ? std::optional(op->axis()) : std::nullopt;
}

}  // namespace lockstep::inline graph
