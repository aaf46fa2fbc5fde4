// Multi-head attention, as one op or as a composition.
#pragma once

#include "device/problems.h"
#include "graph/graph.h"

namespace lockstep::inline graph {

// The inputs are the query, the key and the value. The second output is kept for the gradient.
class AttentionOp final : public Op {
 public:
  explicit AttentionOp(AttentionSettings settings) : settings_(settings) {}

  // Describes the forward pass in FP32, for a query and a key of these shapes.
  AttentionProblem problem(const Shape& query, const Shape& key) const;
  // Builds the same result from simpler ops.
  Value composed(Value query, Value key, Value value) const;

  Values gradient(const Backward& node) const override;
  void lower(Lowering& node) const override;
  AxisRole axis_role(const Graph& graph, const Node& node, int input, int axis) const override;
  double multiply_adds(const Graph& graph, const Node& node) const override;
  std::optional<Layout> layout() const override { return Layout::Plain; }
  bool is_matmul_operand(int /*input*/) const override { return true; }
  bool keeps_fp32(int output) const override { return output == 1; }

 private:
  AttentionSettings settings_;
};

}  // namespace lockstep::inline graph
