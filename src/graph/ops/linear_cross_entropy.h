// A matrix product and the log-likelihoods of its logits, in one op that holds a chunk at a time.
#pragma once

#include "graph/graph.h"

namespace lockstep::inline graph {

// A sweep takes the rows of x in chunks. It computes a chunk's logits and their log-likelihoods. A
// backward sweep then overwrites the logits with their gradient, and multiplies that by the weights
// and by x.
//
// Every sweep has all inputs and outputs. Those that it has no use for are empty.
class LinearCrossEntropyOp final : public Op {
 public:
  enum Input { kX, kWeights, kBias, kLabels, kLikelihoodGradient };
  enum Output {
    // These have the factors' type.
    kLogits,  // Of one chunk, with any padding.
    kPaddedWeights,
    kXGradient,
    // These are in FP32.
    kLikelihoods,
    kWeightGradient,
    kBiasGradients,  // One row for each chunk.
    kPaddedBias,
    kPaddedWeightGradient,
    kRowStatistics,   // The maxima and the sums of exponentials of a chunk's rows.
    kPartStatistics,  // The same, of the rows' parts.
    kOutputCount,
  };

  struct Form {
    bool weights_transposed;  // Whether they are classes x features.
    Index pitch_multiple;     // The device's.
  };

  explicit LinearCrossEntropyOp(Form form) : form_(form) {}

  // Empties a gradient that nothing reads, so that the sweep does not compute it.
  static void drop_gradient(Graph& graph, const Node& node, Output gradient);

  Values gradient(const Backward& node) const override;
  void lower(Lowering& node) const override;
  double multiply_adds(const Graph& graph, const Node& node) const override;
  std::optional<Layout> layout() const override { return Layout::Plain; }
  bool is_matmul_operand(int input) const override { return input <= kWeights; }
  bool takes_mixed_types() const override { return true; }
  bool keeps_fp32(int output) const override { return output >= kLikelihoods; }

 private:
  Form form_;
};

// log_likelihood(x * weights + bias, labels) along the last axis. The bias may be an empty Value.
// Returns the outputs of a forward sweep.
Values linear_cross_entropy(Value x, Value weights, Value bias, Value labels,
                            LinearCrossEntropyOp::Form form);

}  // namespace lockstep::inline graph
