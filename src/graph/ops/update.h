// The weight update, as the last steps of an iteration's last pass.
#pragma once

#include "kernels/update.h"
#include "lockstep/ops.h"

namespace lockstep::inline graph {

// Flat external arrays. All have the same size, which is a whole number of parameter blocks.
struct UpdateArenas {
  Value weights;
  Value gradients;
  Value history;
  Value second_history;  // Not touched by a rule that has one history.
  Value half_weights;    // The 16-bit copy of the weights, or `weights` itself if there is none.
};

// What UpdateWeights reads, as that describes it. A value that the settings do not need is empty.
struct UpdateFactorArrays {
  Value multipliers;
  Value squared_norm;
  Value trained_squared_norm;
  Value norm_ratios;
};

// The external values that AdjustLossScale writes.
struct LossScaling {
  Value state;
  Value factors;  // The UpdateFactors within the pass's scalars.
  Value scale_after_skip;
};

// Flat arrays. The `shares` are this rank's, and all ranks have the others whole.
struct ShardedArrays {
  Values shares;
  Values whole;
};

// The squared norm of each array over all ranks, with those of the shares first.
Value squared_norms(const ShardedArrays& arrays);

void adjust_loss_scale(const LossScaling& scaling, Value squared_norm,
                       const UpdateSettings& settings);

void update_weights(const UpdateArenas& arenas, const UpdateFactorArrays& factors,
                    const UpdateSettings& settings);

// Moves the average toward the weights, by the pass's average_gain.
void average_weights(Value weights, Value average);

}  // namespace lockstep::inline graph
