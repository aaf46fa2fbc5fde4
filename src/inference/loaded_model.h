// What a Model's handles and sessions share: the weights of one stage, on one device.
#pragma once

#include "compiler/stages.h"
#include "device/packed_weights.h"
#include "distributed/context.h"
#include "inference/weight_reader.h"
#include "net/net.h"

namespace lockstep {

struct ModelSetup {
  std::optional<Precision> precision;
  // Bound ranks that each take a slice of the weights. Each then has one session, and all of them
  // run the same inputs together.
  ProcessGroup* tensor_group = nullptr;
  std::optional<DecodingOptions> decoding = {};
  bool keeps_stored_types = false;  // Whether matrices that a file has in 16 bits stay so.
};

// Nothing in it changes once it has a session, but for `packed`.
struct LoadedModel {
  LoadedModel(const InferencePlan& plan, const Stage& stage, WeightReader& weights,
              Context own_context, const ModelSetup& setup);

  Index weight_bytes() const { return parameters.weight_bytes() + packed.bytes(); }

  Shapes inputs;
  Shapes outputs;
  Context context;             // Each session reopens it.
  ProcessGroup* tensor_group;  // Null unless it has several ranks.
  NetInfo net;
  Executor executor;  // It only brings the weights to the device.
  ParameterStore parameters{net, executor, WeightAccess::ReadOnly};
  PackedWeights packed{*context.device};
  std::size_t cached_programs = NetSetup().cached_programs;  // Of each session.
};

Model load_model(const InferencePlan& plan, const Stage& stage, WeightReader& weights,
                 Context context, std::optional<Precision> precision);

}  // namespace lockstep
