// The weight update, as the last step of an iteration's last pass.
#pragma once

#include "kernels/update.h"
#include "lockstep/ops.h"

namespace lockstep {

// Flat external arenas of one size, a whole number of blocks.
struct UpdateArenas {
  Value weights;
  Value gradients;
  Value history;
};

// `multipliers` holds lr_mult and decay_mult for each block.
void update_weights(const UpdateArenas& arenas, Value multipliers, const UpdateSettings& settings);

}  // namespace lockstep
