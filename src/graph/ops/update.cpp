#include "graph/ops/update.h"

#include "graph/lowering.h"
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

Value squared_norms(Values blobs) {
  for (Value& blob : blobs) blob = sum_of_squares(blob, {0});
  return concat(blobs, 0);
}

Value trained_squared_norm(const BlockTable& blocks, Value of_all) {
  const Values& trained = blocks.trained_gradients;
  const bool is_part = !trained.empty() && trained.size() < blocks.blob_gradients.size();
  return is_part ? sum(squared_norms(trained)) : of_all;
}

Value norm_ratios(const BlockTable& blocks) {
  const Value of_gradients = squared_norms(blocks.blob_gradients);
  return take(where(of_gradients, sqrt(squared_norms(blocks.blob_weights) / of_gradients), 0), 0,
              blocks.blobs);
}

}  // namespace

void update_weights(const UpdateArenas& arenas, const BlockTable& blocks,
                    const LossScaling& scaling, const UpdateSettings& settings) {
  Graph& graph = arenas.weights.graph();
  if (blocks.blob_weights.empty()) return;
  const Value unread = graph.scalar(0);
  const Value squared_norm = settings.needs_norm() ? sum_of_squares(arenas.gradients, {0}) : unread;
  if (settings.scales_loss) {
    graph.add(std::make_shared<LossScaleOp>(settings),
              {scaling.state, scaling.factors, scaling.scale_after_skip, squared_norm},
              std::vector<ValueInfo>());
  }
  const Values inputs{
      arenas.weights,
      arenas.gradients,
      arenas.history,
      arenas.second_history,
      arenas.half_weights,
      blocks.multipliers,
      squared_norm,
      settings.max_grad_norm > 0 ? trained_squared_norm(blocks, squared_norm) : unread,
      settings.local_rate != LocalRate::None ? norm_ratios(blocks) : unread};
  graph.add(std::make_shared<UpdateOp>(settings), inputs, std::vector<ValueInfo>());
}

void average_weights(Value weights, Value average) {
  weights.graph().add(std::make_shared<AverageOp>(), {weights, average}, std::vector<ValueInfo>());
}

}  // namespace lockstep::inline graph
