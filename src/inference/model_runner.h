// The work of a Session, for callers inside Lockstep, whose inputs may be packed images too.
#pragma once

#include "inference/batch_split.h"
#include "inference/replica.h"

namespace lockstep {

ModelInputs model_inputs(const ArrayViews& views);
ModelInputs model_inputs(const TypedViews& views);

// It is for one thread at a time.
class ModelRunner {
 public:
  explicit ModelRunner(const Model& model);

  Tensors run(const ModelInputs& inputs);
  // The outputs are complete on return, and valid until the next run.
  ArrayViews run_on_device(const ModelInputs& inputs);
  // Makes each RNN and LSTM start the next run from zeros.
  void reset_state() { whole_.net().states().clear(); }

 private:
  const std::optional<BatchSplit>& split_of(const ModelInputs& inputs);
  std::optional<ArrayViews> run_in_parts(const ModelInputs& inputs, const BatchSplit& split);

  std::shared_ptr<LoadedModel> model_;
  Replica whole_;
  // For batches that are split.
  std::vector<std::unique_ptr<Replica>> of_threads_;
  std::map<Shapes, std::optional<BatchSplit>> splits_;
  Tensors joined_;
};

}  // namespace lockstep
