// Runs batches on this rank's sessions, and on those of any other ranks that share the net.
#pragma once

#include "compiler/stages.h"
#include "distributed/context.h"
#include "inference/weight_reader.h"
#include "predictor/batch_buffer.h"
#include "predictor/batch_relay.h"
#include "predictor/stage_link.h"

namespace lockstep::predictor {

struct RunnerOptions {
  const Context& context;  // In a pipeline, its world has the same ranks, and is bound.
  std::optional<Precision> precision;
  std::vector<std::string> cuts;
  Index tasks;                              // Roughly how many there will be.
  const PixelNormalization* normalization;  // Null unless a Transform has packed the samples.
  bool takes_texts;
  ProcessGroup* tensor_group;  // Null unless its ranks, which are bound, share each layer.
};

class Runner {
 public:
  // All ranks that share the net call this together. Each of `pipeline` loads one stage, and each
  // of a tensor group its slices.
  Runner(ProcessGroup& pipeline, const InferencePlan& net, WeightReader& weights,
         const RunnerOptions& options);

  // How many calls of run() keep all stages busy.
  int capacity() const { return capacity_; }
  Precision precision() const { return precision_; }

  // Any thread of the first rank may call this. `request_id` becomes the message tag, so concurrent
  // calls need distinct ids that are less than ProcessGroup::kLargestTag apart.
  Tensors run(const Batch& batch, std::span<const Sample> samples, Index request_id,
              const std::stop_token& stop);
  // For the first rank: ends serve() on the others.
  void dismiss_others();

  // For the other ranks: runs the batches that come, until they are dismissed.
  void serve();

 private:
  struct Worker {
    Worker(const Model& model, const PixelNormalization* normalization)
        : session(model), batch(*model.loaded()->context.device, normalization) {}

    ModelRunner session;
    BatchBuffer batch;  // Only the first rank fills it.
  };

  // Waits for a free worker, and clears its recurrent state.
  ObjectPool<Worker>::Lease acquire_worker();
  void serve_slices();
  // Returns false once this rank is dismissed.
  bool serve_batch(const std::stop_token& stop);

  ProcessGroup& pipeline_;
  Shapes inputs_;   // This stage's inputs.
  Shapes results_;  // The last stage's outputs.
  Precision precision_;
  int capacity_ = 0;

  ObjectPool<Worker> workers_;
  std::optional<StageLink> link_;    // In a pipeline.
  std::optional<BatchRelay> relay_;  // In a tensor group, for the thread that has its one worker.
};

// Throws Error if a text's results change with its padding, and so with the other texts of its
// batch. `batch` is the shape of a batch of the longest texts.
void check_padding_is_masked(Runner& runner, const Shape& batch);

}  // namespace lockstep::predictor
