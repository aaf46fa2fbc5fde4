#include "graph/ops/update.h"

#include "graph/lowering.h"
#include "graph/ops/collective.h"
#include "graph/ops/reduce.h"

namespace lockstep::inline graph {
namespace {

class UpdateOp final : public Op {
 public:
  enum Input {
    kWeights,
    kGradients,
    kHistory,
    kSecondHistory,
    kHalfWeights,
    kMultipliers,
    kSquaredNorm,
    kTrainedSquaredNorm,
    kNormRatios
  };

  explicit UpdateOp(const UpdateSettings& settings) : settings_(settings) {}

  bool modifies(int input) const override { return input < kMultipliers; }

  void lower(Lowering& node) const override {
    const DeviceTensor half = node.input(kHalfWeights);
    node.launch(UpdateWeights{.settings = settings_,
                              .weights = node.input(kWeights).floats(),
                              .gradients = node.input(kGradients).floats(),
                              .history = node.input(kHistory).floats(),
                              .second_history = node.input(kSecondHistory).floats(),
                              .multipliers = node.input(kMultipliers).floats(),
                              .squared_norm = node.input(kSquaredNorm).floats(),
                              .trained_squared_norm = node.input(kTrainedSquaredNorm).floats(),
                              .norm_ratios = node.input(kNormRatios).floats(),
                              .pass = node.target().pass,
                              .half_weights = half.info.type != DataType::Float32 ? half.numbers()
                                                                                  : TypedPointer()},
                {node.input(kWeights).shape().count() / kParameterBlock, kParameterBlock});
  }

 private:
  UpdateSettings settings_;
};

class LossScaleOp final : public Op {
 public:
  enum Input { kState, kFactors, kScaleAfterSkip, kSquaredNorm };

  explicit LossScaleOp(const UpdateSettings& settings) : settings_(settings) {}

  bool modifies(int input) const override { return input != kSquaredNorm; }

  void lower(Lowering& node) const override {
    node.launch(
        AdjustLossScale{.settings = settings_,
                        .state = node.input(kState).floats(),
                        .factors = static_cast<UpdateFactors*>(node.input(kFactors).address),
                        .scale_after_skip = node.input(kScaleAfterSkip).floats(),
                        .squared_norm = node.input(kSquaredNorm).floats(),
                        .pass = node.target().pass},
        {});
  }

 private:
  UpdateSettings settings_;
};

class AverageOp final : public Op {
 public:
  bool modifies(int input) const override { return input == 1; }

  void lower(Lowering& node) const override {
    node.launch(
        AverageWeights{{}, node.input(0).floats(), node.input(1).floats(), node.target().pass},
        {1, node.input(0).shape().count()});
  }
};

}  // namespace

Value squared_norms(const ShardedArrays& arrays) {
  const auto each_of = [](Values all) {
    for (Value& array : all) array = sum_of_squares(array, {0});
    return all;
  };
  Values norms = each_of(arrays.whole);
  if (!arrays.shares.empty())
    norms.insert(norms.begin(), all_reduce(concat(each_of(arrays.shares), 0)));
  return concat(norms, 0);
}

void adjust_loss_scale(const LossScaling& scaling, Value squared_norm,
                       const UpdateSettings& settings) {
  squared_norm.graph().add(std::make_shared<LossScaleOp>(settings),
                           {scaling.state, scaling.factors, scaling.scale_after_skip, squared_norm},
                           std::vector<ValueInfo>());
}

void update_weights(const UpdateArenas& arenas, const UpdateFactorArrays& factors,
                    const UpdateSettings& settings) {
  Graph& graph = arenas.weights.graph();
  Values inputs{arenas.weights,        arenas.gradients,    arenas.history,
                arenas.second_history, arenas.half_weights, factors.multipliers};
  for (const Value factor :
       {factors.squared_norm, factors.trained_squared_norm, factors.norm_ratios})
    inputs.push_back(factor ? factor : graph.scalar(0));
  graph.add(std::make_shared<UpdateOp>(settings), inputs, std::vector<ValueInfo>());
}

void average_weights(Value weights, Value average) {
  weights.graph().add(std::make_shared<AverageOp>(), {weights, average}, std::vector<ValueInfo>());
}

}  // namespace lockstep::inline graph
