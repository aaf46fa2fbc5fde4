// The work of a Session, for callers inside Lockstep, whose inputs may be packed images too.
#pragma once

#include "inference/loaded_model.h"
#include "net/net_runner.h"

namespace lockstep {

struct ModelInput {
  TensorRef array;
  std::optional<ImagePacking> packing;  // Set for images that a Transform has packed.
};

using ModelInputs = std::map<std::string, ModelInput>;

ModelInputs model_inputs(const ArrayViews& views);
ModelInputs model_inputs(const TypedViews& views);

// A net of its own, on a stream of its own, which shares the model's weights. It is for one thread
// at a time.
class ModelRunner {
 public:
  explicit ModelRunner(const Model& model);

  Tensors run(const ModelInputs& inputs);
  // The outputs are complete on return, and valid until the next run.
  ArrayViews run_on_device(const ModelInputs& inputs);
  // Makes each RNN and LSTM start the next run from zeros.
  void reset_state() { net_.states().clear(); }

 private:
  int top_of(const std::string& name) const { return net_.info().tops_named(name).back(); }

  std::shared_ptr<LoadedModel> model_;
  Context context_;
  Net net_;
  NetRunner runner_{net_};
  ProgramKey key_;
};

}  // namespace lockstep
