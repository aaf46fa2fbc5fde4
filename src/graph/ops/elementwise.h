// The op behind all element-wise arithmetic, broadcasting and changes of layout.
#pragma once

#include "graph/ops/strided.h"

namespace lockstep::inline graph {

// Each element of the output is a function of one element of each input.
class MapOp : public Op {
 public:
  explicit MapOp(Function function) : function_(function) {}

  Function function() const { return function_; }
  // Which element of an input goes into each element of the output.
  virtual Indexing indexing(const ValueInfo& input, const Shape& output) const = 0;

  void lower(Lowering& node) const final;

 private:
  Function function_;
};

// The map whose inputs broadcast to its output.
class ElementwiseOp final : public MapOp {
 public:
  using MapOp::MapOp;

  Indexing indexing(const ValueInfo& input, const Shape& output) const override {
    return {input, output.rank()};
  }

  Values gradient(const Backward& node) const override;
  AxisRole axis_role(const Graph& graph, const Node& node, int input, int axis) const override;
  bool may_overwrite(int /*input*/) const override { return true; }
  bool takes_half(int /*input*/) const override { return true; }
  bool passes_type(int input) const override;
};

Value at_most(Value x, double ceiling);
Value at_least(Value x, double floor);

}  // namespace lockstep::inline graph
