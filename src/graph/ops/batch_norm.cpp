#include "graph/ops/batch_norm.h"

#include "core/error.h"
#include "graph/lowering.h"
#include "graph/ops/collective.h"

namespace lockstep::inline graph {
namespace {

using enum NormalizeOp::Input;
using Form = NormalizeOp::Form;

// The inputs of the forward and backward ops all start with NormalizeOp's first inputs.
Normalization normalization(const Lowering& node, const Form& form) {
  return {.x = node.input(kX).numbers(),
          .mean = node.input(kMean).floats(),
          .inverse_deviation = node.input(kInverseDeviation).floats(),
          .scale = node.input(kScale).floats(),
          .shift = node.input(kShift).floats(),
          .channels = node.input(kX).shape()[1],
          .relu = form.relu,
          .ceiling = form.ceiling};
}

class MomentsOp final : public ChannelsLastOp {
 public:
  bool takes_half(int /*input*/) const override { return true; }

  AxisRole axis_role(const Graph& /*graph*/, const Node& /*node*/, int /*input*/,
                     int /*axis*/) const override {
    return {AxisRole::Summed};
  }

  void lower(Lowering& node) const override {
    const Domain domain = by_channel(node.input(0).shape());
    node.launch(ChannelMoments{.x = node.input(0).numbers(),
                               .moments = node.output().doubles(),
                               .positions = domain.rows,
                               .channels = domain.columns},
                domain);
  }
};

// Computes the mean and the inverse deviation from the moments, and updates the running statistics.
class StatisticsOp final : public Op {
 public:
  explicit StatisticsOp(const BatchStatistics& settings) : settings_(settings) {}

  bool modifies(int input) const override { return input > 0; }

  void lower(Lowering& node) const override {
    BatchStatistics kernel = settings_;
    kernel.moments = node.input(0).doubles();
    kernel.running_mean = node.input(1).floats();
    kernel.running_variance = node.input(2).floats();
    kernel.running_weight = node.input_count() > 3 ? node.input(3).floats() : nullptr;
    kernel.mean = node.output(0).floats();
    kernel.inverse_deviation = node.output(1).floats();
    node.launch(kernel, {1, kernel.channels});
  }

 private:
  BatchStatistics settings_;
};

// The backward ops take the gradient of y after NormalizeOp's kMoments.
constexpr int kGradient = kMoments + 1;

class NormalizeSumsOp final : public ChannelsLastOp {
 public:
  explicit NormalizeSumsOp(Form form) : form_(form) {}

  bool takes_half(int input) const override { return input == kX || input == kGradient; }

  void lower(Lowering& node) const override {
    const Normalization norm = normalization(node, form_);
    const double* count =
        form_.from_batch ? node.input(kMoments).doubles() + 2 * norm.channels : nullptr;
    node.launch(NormalizeSums{.norm = norm,
                              .y_gradient = node.input(kGradient).numbers(),
                              .count = count,
                              .shift_gradient = node.output(1).floats(),
                              .scale_gradient = node.output(0).floats(),
                              .means = node.output(2).floats(),
                              .unbiased = form_.unbiased},
                by_channel(node.input(kX).shape()));
  }

 private:
  Form form_;
};

class NormalizeGradientOp final : public ChannelsLastOp {
 public:
  explicit NormalizeGradientOp(Form form) : form_(form) {}

  bool may_overwrite(int input) const override { return input == kX || input == kGradient; }
  bool takes_half(int input) const override { return may_overwrite(input); }
  bool passes_type(int input) const override { return input == kX; }

  void lower(Lowering& node) const override {
    node.launch(NormalizeGradient{.norm = normalization(node, form_),
                                  .y_gradient = node.input(kGradient).numbers(),
                                  .means = node.input(kGradient + 1).floats(),
                                  .x_gradient = node.output().numbers()},
                by_channel(node.input(kX).shape()));
  }

 private:
  Form form_;
};

Value normalize(Value x, Value mean, Value inverse_deviation, Value moments, Form form) {
  Graph& graph = x.graph();
  const Shape channels{x.shape()[1]};
  if (channels[0] > kExactInFloat) fail("{} has too many channels for a batch norm.", x.shape());
  const Value ones = graph.constant(Tensor(channels, 1));
  const Value zeros = graph.constant(Tensor(channels, 0));
  return graph.add(std::make_shared<NormalizeOp>(form),
                   {x, mean, inverse_deviation, ones, zeros, moments}, x.shape());
}

}  // namespace

Values NormalizeOp::gradient(const Backward& node) const {
  const Value x = node.inputs[kX];
  Graph& graph = x.graph();
  Form form = form_;
  Value dy = node.gradients[0];
  const bool has_addend = std::ssize(node.inputs) > kAddend;
  if (has_addend && std::exchange(form.relu, false)) dy = where(node.outputs[0], dy, 0);

  Values inputs(node.inputs.begin(), node.inputs.begin() + kGradient);
  inputs.push_back(dy);
  const Shape pair{2, x.shape()[1]};
  const Values sums = graph.add(std::make_shared<NormalizeSumsOp>(form), inputs,
                                {{inputs[kScale].shape()}, {inputs[kShift].shape()}, {pair}});
  const Value means = form.from_batch ? sums[2] : graph.constant(Tensor(pair));
  inputs.push_back(form.synchronized ? all_reduce(means) : means);

  Values gradients(node.inputs.size());
  gradients[kX] = graph.add(std::make_shared<NormalizeGradientOp>(form), inputs, x.shape());
  gradients[kScale] = sums[0];
  gradients[kShift] = sums[1];
  if (has_addend) gradients[kAddend] = dy;
  return gradients;
}

AxisRole NormalizeOp::axis_role(const Graph& /*graph*/, const Node& /*node*/, int input,
                                int axis) const {
  if (input == kMoments) return {AxisRole::Unread};
  return {AxisRole::Parallel, input == kX || input == kAddend ? axis : 1};
}

void NormalizeOp::lower(Lowering& node) const {
  const TypedPointer addend =
      node.input_count() > kAddend ? node.input(kAddend).numbers() : TypedPointer();
  node.launch(Normalize{{}, normalization(node, form_), addend, node.output().numbers()},
              by_channel(node.output().shape()));
}

Value batch_norm(Value x, const BatchNormSettings& settings, const RunningStatistics& running) {
  Graph& graph = x.graph();
  const Index channels = x.shape()[1];
  const ValueInfo sums{.shape = {2 * channels + 1}, .type = DataType::Float64};
  Value moments = graph.add(std::make_shared<MomentsOp>(), {x}, std::vector{sums})[0];
  const bool synchronized =
      settings.synchronized && !info(x).is_replicated();  // Not after a Gather.
  if (synchronized) moments = all_reduce(moments);

  Values inputs{moments, running.mean, running.variance};
  if (running.weight) inputs.push_back(running.weight);
  const BatchStatistics update{.channels = channels,
                               .epsilon = settings.epsilon,
                               .decay = running.decay,
                               .gain = running.gain,
                               .normalize_unbiased = settings.unbiased,
                               .accumulate_unbiased = running.unbiased};
  const Values statistics = graph.add(std::make_shared<StatisticsOp>(update), inputs,
                                      std::vector(2, ValueInfo{.shape = {channels}}));
  return normalize(
      x, statistics[0], statistics[1], moments,
      {.from_batch = true, .unbiased = settings.unbiased, .synchronized = synchronized});
}

Value fixed_norm(Value x, Value mean, Value variance, float epsilon) {
  return normalize(x, mean, 1 / sqrt(variance + epsilon), x.graph().scalar(0), {});
}

}  // namespace lockstep::inline graph
