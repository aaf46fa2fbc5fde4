// Sums and maxima over any axes. The functions that layers use are in lockstep/ops.h.
#pragma once

#include "device/fusion.h"
#include "graph/op.h"

namespace lockstep::inline graph {

// It reduces the axes along which its output has the size 1.
class ReduceOp final : public Op {
 public:
  ReduceOp(Reduction reduction, bool squares) : reduction_(reduction), squares_(squares) {}

  Reduction reduction() const { return reduction_; }
  // Whether each element is squared first.
  bool squares() const { return squares_; }

  Values gradient(const Backward& node) const override;
  void lower(Lowering& node) const override;
  AxisRole axis_role(const Graph& graph, const Node& node, int input, int axis) const override;
  bool keeps_layout() const override { return true; }
  bool takes_half(int /*input*/) const override { return true; }

 private:
  Reduction reduction_;
  bool squares_;
};

// Sums the squares without storing them. It has no gradient.
Value sum_of_squares(Value x, const Axes& axes);

}  // namespace lockstep::inline graph
