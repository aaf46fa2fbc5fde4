#include "graph/ops/batch_norm.h"

#include "core/error.h"
#include "graph/lowering.h"
#include "graph/ops/along.h"
#include "graph/ops/collective.h"
#include "graph/ops/view.h"

namespace lockstep::inline graph {
namespace {

using enum NormalizeOp::Input;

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

// Computes the mean, the inverse deviation and the divisors from the moments, and updates the
// running statistics.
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
    kernel.divisors = node.output(2).floats();
    node.launch(kernel, {1, kernel.channels});
  }

 private:
  BatchStatistics settings_;
};

Value normalize(Values inputs, Value divisors, NormalizeOp::Form form) {
  const Value x = inputs[kX];
  Graph& graph = x.graph();
  const Shape channels{x.shape()[1]};
  if (channels[0] > kExactInFloat) fail("{} has too many channels for a batch norm.", x.shape());
  inputs.push_back(graph.constant(Tensor(channels, 1)));
  inputs.push_back(graph.constant(Tensor(channels, 0)));
  if (divisors) inputs.push_back(divisors);
  return graph.add(std::make_shared<NormalizeOp>(form), inputs, x.shape());
}

// Shapes a number for each channel to broadcast against x.
Value for_channels_of(Value x, Value numbers) {
  return along(1, x, reshape(numbers, {x.shape()[1]}));
}

}  // namespace

Values NormalizeOp::decompose(const Values& inputs) const {
  const Value x = inputs[kX];
  const auto input = [&](Input which) { return for_channels_of(x, inputs[which]); };
  const Value factor = input(kInverseDeviation) * input(kScale);
  return {(x - input(kMean)) * factor + input(kShift)};
}

Values NormalizeOp::gradient(const Backward& node) const {
  const Value x = node.inputs[kX];
  const Value dy = node.gradients[0];
  const auto input = [&](Input which) { return for_channels_of(x, node.inputs[which]); };
  Axes positions = axes_from(0, x);
  std::erase(positions, 1);

  const Value standard = (x - input(kMean)) * input(kInverseDeviation);
  Values sums{sum(dy, positions), sum(dy * standard, positions)};
  Values gradients(node.inputs.size());
  gradients[kShift] = reshape(sums[0], node.inputs[kShift].shape());
  gradients[kScale] = reshape(sums[1], node.inputs[kScale].shape());

  Value centered = dy;
  if (form_.from_batch) {
    if (form_.synchronized && x.graph().ranks() > 1) {
      const Index channels = x.shape()[1];
      for (Value& part : sums) part = reshape(part, {channels});
      sums = split(all_reduce(concat(sums, 0)), 0, {channels, channels});
    }
    const Values divisors = split(node.inputs[kDivisors], 0, {1, 1});
    const auto mean_of = [&](int i) { return for_channels_of(x, sums[i]) / divisors[i]; };
    const Value offset = mean_of(0), slope = mean_of(1);
    centered = dy - (standard * slope + offset);
  }
  gradients[kX] = centered * (input(kInverseDeviation) * input(kScale));
  return gradients;
}

AxisRole NormalizeOp::axis_role(const Graph& /*graph*/, const Node& /*node*/, int input,
                                int axis) const {
  if (input == kDivisors) return {AxisRole::Unread};
  return {AxisRole::Parallel, input == kX ? axis : 1};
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
                                      {{Shape{channels}}, {Shape{channels}}, {Shape{2}}});
  // With the channels innermost, a fusion can take the gradient's sums.
  return normalize({in_layout(x, Layout::ChannelsLast), statistics[0], statistics[1]},
                   statistics[2], {.from_batch = true, .synchronized = synchronized});
}

Value fixed_norm(Value x, Value mean, Value variance, float epsilon) {
  return normalize({x, mean, 1 / sqrt(variance + epsilon)}, {}, {});
}

}  // namespace lockstep::inline graph
