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

// The external values that AdjustLossScale writes, if the loss is scaled.
struct LossScaling {
  Value state;
  Value factors;  // The UpdateFactors within the pass's scalars.
  Value scale_after_skip;
};

struct BlockTable {
  Value multipliers;  // For each block, its lr_mult and decay_mult.
  Value blobs;        // For each block, its blob's index in blob_weights and blob_gradients.
  Values blob_weights;
  Values blob_gradients;
  // Leaves out frozen blobs, whose gradients force_backward also computes.
  Values trained_gradients;
};

void update_weights(const UpdateArenas& arenas, const BlockTable& blocks,
                    const LossScaling& scaling, const UpdateSettings& settings);

// Moves the average toward the weights, by the pass's average_gain.
void average_weights(Value weights, Value average);

}  // namespace lockstep::inline graph
