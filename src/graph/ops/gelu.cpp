// GELU, and its slope for the gradient.
#include "graph/lowering.h"

namespace lockstep::inline graph {
namespace {

class GeluOp final : public Op {
 public:
  GeluOp(GeluForm form, bool gives_slope) : form_(form), gives_slope_(gives_slope) {}

  Values gradient(const Backward& node) const override {
    const Value x = node.inputs[0];
    return {node.gradients[0] *
            x.graph().add(std::make_shared<GeluOp>(form_, true), {x}, x.shape())};
  }

  bool keeps_layout() const override { return true; }
  bool passes_type(int /*input*/) const override { return true; }
  bool may_overwrite(int /*input*/) const override { return true; }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int /*input*/,
                     int axis) const override {
    return {AxisRole::Parallel, axis};
  }

  void lower(Lowering& node) const override {
    node.launch(Gelu{{},
                     node.input(0).numbers(),
                     node.output().numbers(),
                     form_ == GeluForm::Tanh,
                     gives_slope_},
                {1, node.output().shape().count()});
  }

 private:
  GeluForm form_;
  bool gives_slope_;
};

}  // namespace

Value gelu(Value x, GeluForm form) {
  return x.graph().add(std::make_shared<GeluOp>(form, false), {x}, x.shape());
}

}  // namespace lockstep::inline graph
