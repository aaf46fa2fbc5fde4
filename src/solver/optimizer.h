// The update rule, and the state that it keeps for each weight.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "kernels/update.h"
#include "net/net.h"
#include "solver/config.h"

namespace lockstep::inline solver {

struct OptimizerSettings {
  // Throws Error for an unknown rule, or settings that do not suit it.
  explicit OptimizerSettings(const SolverConfig& config);

  // As the field `type` spells it: "SGD", "AdamW".
  std::string_view type_name() const;

  UpdateSettings update;
};

class Optimizer final : public Updater {
 public:
  // Becomes the net's update.
  Optimizer(const OptimizerSettings& settings, Net& net, Executor& executor);

  PassScalars scalars(int iteration, float rate) const;

  bool works_by_parts() const override;
  Value seed(Graph& graph) const override;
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

  void save(proto::SolverState& state);
  // Follows the loading of the weights. Throws Error unless the state is of this net and rule.
  void restore(const proto::SolverState& state);
  // Gives all ranks rank 0's state.
  void broadcast(Net& net);

 private:
  using Blobs = google::protobuf::RepeatedPtrField<proto::BlobProto>;

  // Of AdjustLossScale's state, those that SolverState::loss_scale holds.
  static constexpr int kLossScaleFloats = 2;

  Index history_floats() const;
  // AdjustLossScale's state, which follows the histories.
  float* loss_scale() const { return history(settings_.update.histories()); }
  // Waits for the device.
  int skipped_updates() const;
  float* history(int which) const;
  // Runs `body` while the net's weights and their average have changed places.
  void while_swapped(const std::function<void()>& body);
  // A blob for each parameter, learned or not. Without an arena, these are the weights.
  void append_blobs(Blobs& blobs, const float* arena) const;
  void take_blobs(const Blobs& blobs, int first, float* arena);

  OptimizerSettings settings_;
  ParameterStore& parameters_;
  Executor& executor_;
  Buffer histories_;
  Buffer average_;                 // Of the whole weight arena, with the running statistics.
  int skipped_before_resume_ = 0;  // A run that began in FP16 may go on without a loss scale.
};

}  // namespace lockstep::inline solver
