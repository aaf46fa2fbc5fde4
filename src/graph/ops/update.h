// The weight update, as the last steps of an iteration's last pass.
#pragma once

#include "kernels/update.h"
#include "lockstep/ops.h"

namespace lockstep::inline graph {

// Flat external arenas of one size, a whole number of blocks.
struct UpdateArenas {
  Value weights;
  Value gradients;
  Value history;
  Value second_history;  // Not touched by a rule that has one history.
  Value half_weights;    // The weights again, unless there is a copy in 16 bits.
};

// The external values that AdjustLossScale writes, if the loss is scaled.
struct LossScaling {
  Value state;
  Value factors;  // Those of the pass's scalars.
  Value scale_after_skip;
};

struct BlockTable {
  Value multipliers;  // For each block, its lr_mult and decay_mult.
  Value blobs;        // For each block, its place in the next two.
  Values blob_weights;
  Values blob_gradients;
  Values trained_gradients;  // Without those of frozen blobs, which force_backward computes too.
};

void update_weights(const UpdateArenas& arenas, const BlockTable& blocks,
                    const LossScaling& scaling, const UpdateSettings& settings);

// Moves the average toward the weights, by the pass's average_gain.
void average_weights(Value weights, Value average);

}  // namespace lockstep::inline graph
