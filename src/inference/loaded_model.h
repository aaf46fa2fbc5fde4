// What a Model's handles and sessions share: the weights of one stage, on one device.
#pragma once

#include "compiler/stages.h"
#include "device/packed_weights.h"
#include "distributed/context.h"
#include "inference/weight_reader.h"
#include "net/net.h"

namespace lockstep {

// Nothing in it changes once it has a session, but for `packed`.
struct LoadedModel {
  LoadedModel(const InferencePlan& plan, const Stage& stage, WeightReader& weights,
              Context own_context, std::optional<Precision> precision);

  Shapes inputs;
  Shapes outputs;
  Context context;  // Each session reopens it.
  NetInfo net;
  Executor executor;  // It only brings the weights to the device.
  ParameterStore parameters{net, executor, WeightAccess::ReadOnly};
  PackedWeights packed{*context.device};
  std::size_t cached_programs = NetSetup().cached_programs;  // Of each session.
};

Model load_model(const InferencePlan& plan, const Stage& stage, WeightReader& weights,
                 Context context, std::optional<Precision> precision);

}  // namespace lockstep
