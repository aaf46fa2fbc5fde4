// Normalisation of each channel (axis 1), by the batch's statistics or by fixed ones.
#pragma once

#include <cmath>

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

// y = relu((x - mean) * inverse_deviation * scale + shift + addend). The op starts out as only (x -
// mean) * inverse_deviation, and the fusion pass moves the rest into it.
class NormalizeOp final : public ChannelsLastOp {
 public:
  enum Input { kX, kMean, kInverseDeviation, kScale, kShift, kMoments, kAddend };

  struct Form {
    bool from_batch = false;  // If not, kMoments is not read.
    bool unbiased = false;
    bool synchronized = false;
    bool relu = false;
    float ceiling = INFINITY;  // The ReLU's upper limit. Only without an addend.
  };

  explicit NormalizeOp(Form form) : form_(form) {}

  Form form() const { return form_; }

  Values gradient(const Backward& node) const override;
  void lower(Lowering& node) const override;
  AxisRole axis_role(const Graph& graph, const Node& node, int input, int axis) const override;
  bool may_overwrite(int input) const override { return input == kX || input == kAddend; }
  bool takes_half(int input) const override { return may_overwrite(input); }
  bool passes_type(int input) const override { return input == kX; }

 private:
  Form form_;
};

}  // namespace lockstep::inline graph
