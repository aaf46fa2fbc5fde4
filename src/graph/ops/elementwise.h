// The op behind all element-wise arithmetic, broadcasting and changes of layout.
#pragma once

#include "graph/op.h"
#include "kernels/elementwise.h"

namespace lockstep::inline graph {

class ElementwiseOp final : public Op {
 public:
  explicit ElementwiseOp(Function function) : function_(function) {}

  Function function() const { return function_; }

  Values gradient(const Backward& node) const override;
  void lower(Lowering& node) const override;
  AxisRole axis_role(const Graph& graph, const Node& node, int input, int axis) const override;
  bool may_overwrite(int /*input*/) const override { return true; }
  bool takes_half(int /*input*/) const override { return true; }
  bool passes_type(int input) const override;

 private:
  Function function_;
};

// Two element-wise functions in one kernel. It is made after differentiation, so it has no
// gradient.
class ElementwisePairOp final : public Op {
 public:
  ElementwisePairOp(Function first, Function second, int link)
      : first_(first), second_(second), link_(link) {}

  void lower(Lowering& node) const override;
  bool may_overwrite(int /*input*/) const override { return true; }

 private:
  Function first_;
  Function second_;
  int link_;
};

Value at_most(Value x, double ceiling);

}  // namespace lockstep::inline graph
