// Normalisation of each channel (axis 1), by the batch's statistics or by fixed ones.
#pragma once

#include "graph/op.h"

namespace lockstep::inline graph {

// Parameters with one element for each channel, updated as running = decay * running + gain *
// batch.
struct RunningStatistics {
  Value mean;
  Value variance;
  Value weight;  // Optional. One element, to which each batch contributes 1.
  float decay;
  float gain;
  bool unbiased;
};

struct BatchNormSettings {
  float epsilon;
  bool unbiased;      // Whether the unbiased variance normalises.
  bool synchronized;  // Whether the statistics cover the samples of all ranks.
};

Value batch_norm(Value x, const BatchNormSettings& settings, const RunningStatistics& running);

// The statistics have one element for each channel, and get no gradient.
Value fixed_norm(Value x, Value mean, Value variance, float epsilon);

// y = (x - mean) * inverse_deviation * scale + shift. The op starts out with a scale of 1 and a
// shift of 0. If it absorbs those of the next layer, their gradients and its own share two sums.
class NormalizeOp final : public CompositeOp {
 public:
  // Only statistics of the batch have divisors, which are those of the mean and of the variance.
  enum Input { kX, kMean, kInverseDeviation, kScale, kShift, kDivisors };

  struct Form {
    bool from_batch = false;
    bool synchronized = false;
  };

  explicit NormalizeOp(Form form) : form_(form) {}

  Form form() const { return form_; }

  Values decompose(const Values& inputs) const override;
  Values gradient(const Backward& node) const override;
  AxisRole axis_role(const Graph& graph, const Node& node, int input, int axis) const override;
  bool passes_type(int input) const override { return input == kX; }

 private:
  Form form_;
};

}  // namespace lockstep::inline graph
