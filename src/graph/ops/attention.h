// Multi-head attention, as one op or as a composition.
#pragma once

#include "device/problems.h"
#include "graph/graph.h"

namespace lockstep::inline graph {

// The inputs are the query, the key and the value, or one value that packs the three. Any key
// ranges follow them, and then any mask. The second output is kept for the gradient.
class AttentionOp final : public Op {
 public:
  explicit AttentionOp(const AttentionProblem& problem) : problem_(problem) {}

  // Describes the forward pass in FP32.
  const AttentionProblem& problem() const { return problem_; }
  // Builds the same result from simpler ops.
  Value composed(const Values& inputs) const;
  // Builds it from an op that has the key ranges as a mask too.
  Value masked(Values inputs) const;

  Values gradient(const Backward& node) const override;
  void lower(Lowering& node) const override;
  AxisRole axis_role(const Graph& graph, const Node& node, int input, int axis) const override;
  double multiply_adds(const Graph& graph, const Node& node) const override;
  std::optional<Layout> layout() const override { return Layout::Plain; }
  bool is_matmul_operand(int input) const override;
  bool keeps_fp32(int output) const override { return output == 1; }

 private:
  AttentionProblem problem_;
};

// The thirds of each token's features are its query, its key and its value.
Value packed_attention(Value packed, AttentionSettings settings, Value key_ranges = {});

}  // namespace lockstep::inline graph
