#include "graph/ops/update.h"

#include "graph/lowering.h"
#include "graph/ops/reduce.h"

namespace lockstep {
namespace {

class UpdateOp final : public Op {
 public:
  enum Input { kWeights, kGradients, kHistory, kMultipliers, kSquaredNorm };

  explicit UpdateOp(const UpdateSettings& settings) : settings_(settings) {}

  bool modifies(int input) const override { return input < kMultipliers; }

  void lower(Lowering& node) const override {
    const bool clips = node.input_count() > kSquaredNorm;
    node.launch(UpdateWeights{.settings = settings_,
                              .weights = node.input(kWeights).floats(),
                              .gradients = node.input(kGradients).floats(),
                              .history = node.input(kHistory).floats(),
                              .multipliers = node.input(kMultipliers).floats(),
                              .squared_norm = clips ? node.input(kSquaredNorm).floats() : nullptr,
                              .pass = node.target().pass},
                {node.input(kWeights).shape().count() / kParameterBlock, kParameterBlock});
  }

 private:
  UpdateSettings settings_;
};

}  // namespace

void update_weights(const UpdateArenas& arenas, Value multipliers, const UpdateSettings& settings) {
  Graph& graph = arenas.weights.graph();
  const std::size_t first = graph.nodes.size();
  Values inputs{arenas.weights, arenas.gradients, arenas.history, multipliers};
  if (settings.clip_norm >= 0) inputs.push_back(sum_of_squares(arenas.gradients));
  graph.add(std::make_shared<UpdateOp>(settings), inputs, std::vector<ValueInfo>());
  for (Node& node : std::span(graph.nodes).subspan(first)) node.cadence = Cadence::LastPass;
}

}  // namespace lockstep
