// What a Model's handles and sessions share.
#pragma once

#include "device/packed_weights.h"
#include "distributed/context.h"
#include "inference/stages.h"
#include "net/net.h"

namespace lockstep {

// Nothing in it changes once it is made, but for `packed`.
struct LoadedModel {
  LoadedModel(Blueprint& blueprint, const Stage& stage, Context own_context,
              std::optional<Precision> precision);

  Shapes inputs;
  Shapes outputs;
  Context context;  // Each session reopens it.
  Executor executor;
  Net net;  // Holds the weights, and never runs.
  PackedWeights packed;
};

Model load_model(Blueprint& blueprint, const Stage& stage, Context context,
                 std::optional<Precision> precision);

}  // namespace lockstep
