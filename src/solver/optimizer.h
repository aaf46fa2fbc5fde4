// The update rule, and the state that it keeps for each weight.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "formats/caffe/positional_blobs.h"
#include "graph/ops/update.h"
#include "net/net.h"
#include "solver/config.h"

namespace lockstep::inline solver {

struct OptimizerSettings {
  // Throws Error for an unknown rule, or settings that do not suit it.
  explicit OptimizerSettings(const SolverConfig& config);

  // As the field `type` spells it: "SGD", "AdamW".
  std::string_view type_name() const;
  HistoryForm history_form() const;
  // The tensors that an Optimizer would keep for this net. Only their names and shapes can be used.
  OptimizerState<LazyTensors> outline_state(const Net& net) const;

  UpdateSettings update;
};

// Owns the histories, which are laid out like the gradients, and the average of the weights. It
// adds the update's ops to the training net's program. All ranks hold the same state after each
// update, but for their own shares of sharded parameters.
class Optimizer final : public Updater {
 public:
  // Becomes the net's update. Like a new net, it is only planned.
  Optimizer(const OptimizerSettings& settings, Net& net);
  ~Optimizer() override { executor_.synchronize_noexcept(); }
  void allocate();

  PassScalars scalars(int iteration, float rate) const;

  bool works_by_parts() const override;
  Value seed(Graph& graph) const override;
  Values updated_weights(Graph& graph, Index first, Index end) const override;
  void add_update(Graph& graph, Index first, Index end) const override;
  void add_ending(Graph& graph) const override;

  // Waits for the device. Throws Error if no scale keeps the gradients finite.
  void check_loss_scale();

  Index bytes() const;
  bool averages() const { return settings_.update.average_decay > 0; }
  // Starts the average from the net's weights.
  void restart_average();
  // Runs `body` with the average, if there is one, in place of the net's weights.
  void with_average(const std::function<void()>& body);

  // Adds the loss scale to a snapshot's header, and returns the tensors that go with it. Reading a
  // value that is not finite throws Error.
  OptimizerState<LazyTensors> save(proto::SolverState& header) const;
  // What save() and restore() reach within ParameterStore::on_root.
  std::vector<float*> arenas() const;
  // Makes the history zero, and the average the weights. It comes before restore(), on all ranks.
  void restart();
  // Takes what `stored` has.
  void restore(const proto::SolverState& header, const OptimizerState<StoredTensors>& stored);
  // Gives all ranks rank 0's state.
  void broadcast();

 private:
  using Parameters = std::vector<const Parameter*>;

  // SolverState::loss_scale holds this many of the first floats of AdjustLossScale's state.
  static constexpr int kLossScaleFloats = 2;

  ShardedArrays gradients_of(Graph& graph, const Parameters& parameters) const;
  UpdateFactorArrays add_norms(Graph& graph, Parameters parameters) const;
  Value norm_ratios(Graph& graph, const Parameters& parameters) const;

  Index history_floats() const;
  Index multiplier_floats() const;
  // The lr_mult and the decay_mult of each block from this float on.
  float* multipliers(Index offset) const;
  // AdjustLossScale's state, which follows the histories.
  float* loss_scale() const { return history(settings_.update.histories()); }
  // Waits for the device.
  int skipped_updates() const;
  float* history(int which) const;
  void restore_tensor(const ParameterUse& use, const std::string& name, const StoredTensor& tensor,
                      float* arena);

  OptimizerSettings settings_;
  const Net& net_;
  ParameterStore& parameters_;
  Executor& executor_;
  Buffer histories_;
  Buffer multipliers_;
  Buffer average_;  // Laid out like the mutable weights, with the running statistics.
  int skipped_before_resume_ = 0;  // A run that began in FP16 may go on without a loss scale.
};

}  // namespace lockstep::inline solver
