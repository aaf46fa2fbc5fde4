// What a Model's handles and sessions share.
#pragma once

#include <functional>

#include "device/packed_weights.h"
#include "inference/stages.h"
#include "net/net.h"

namespace lockstep {

// A Device serves one thread at a time, so a model and each of its sessions open their own. All
// that one opener gives must share their memory.
using DeviceOpener = std::function<std::unique_ptr<Device>()>;

DeviceOpener opener_of(const DeviceChoice& choice);

// Nothing in it changes once it is made, but for `packed`.
struct LoadedModel {
  LoadedModel(Blueprint& blueprint, const Stage& stage, DeviceOpener opener,
              std::optional<Precision> precision);

  Shapes inputs;
  Shapes outputs;
  DeviceOpener open_device;
  std::unique_ptr<Device> device;
  std::unique_ptr<ProcessGroup> alone = make_single_rank_group();
  Executor executor;
  Net net;  // Holds the weights, and never runs.
  PackedWeights packed;
};

Model load_model(Blueprint& blueprint, const Stage& stage, DeviceOpener opener,
                 std::optional<Precision> precision);

}  // namespace lockstep
