// A net of its own, on a stream of its own, which shares a model's weights.
#pragma once

#include "inference/loaded_model.h"
#include "net/net_runner.h"

namespace lockstep {

struct ModelInput {
  TensorRef array;
  std::optional<ImagePacking> packing;  // Set for images that a Transform has packed.
};

using ModelInputs = std::map<std::string, ModelInput>;

// It is for one thread at a time, and must not outlive its model.
class Replica {
 public:
  Replica(LoadedModel& model, Context context);

  // The outputs are complete on return, and valid until the next run.
  ArrayViews run(const ModelInputs& inputs);
  Net& net() { return net_; }

 private:
  int top_of(const std::string& name) const { return net_.info().tops_named(name).back(); }

  const LoadedModel& model_;
  Context context_;
  Net net_;
  NetRunner runner_{net_};
  ProgramKey key_;
};

}  // namespace lockstep
