// Runs batches on this rank's sessions and, in a pipeline, on those of the ranks that follow.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "compiler/stages.h"
#include "distributed/context.h"
#include "inference/weight_reader.h"
#include "predictor/uploader.h"

namespace lockstep::predictor {

struct RunnerOptions {
  const Context& context;
  std::optional<Precision> precision;
  std::vector<std::string> cuts;
  Index tasks;  // How many there will be, roughly.
};

class Runner {
 public:
  // All ranks of `pipeline` call this together, and each loads one stage. Only the first rank has a
  // `batch_spec`.
  Runner(ProcessGroup& pipeline, const InferencePlan& net, WeightReader& weights,
         const std::optional<BatchSpec>& batch_spec, const RunnerOptions& options);

  // How many calls of run() keep all stages busy.
  int capacity() const { return capacity_; }
  Precision precision() const { return precision_; }

  // Any thread of the first rank may call this. `request_id` becomes the message tag, so concurrent
  // calls need distinct ids that are less than ProcessGroup::kLargestTag apart.
  Tensors run(std::span<const Sample> samples, Index request_id, const std::stop_token& stop);
  void dismiss_others();

  // For the other ranks: runs what comes until they are dismissed.
  void serve();

 private:
  struct Worker {
    explicit Worker(const Model& model) : session(model) {}

    Session session;
    std::optional<Uploader> uploader;
  };

  // Waits for one that is free.
  Tensors with_worker(const std::function<Tensors(Worker&)>& run);

  ProcessGroup& pipeline_;
  Shapes inputs_;   // Of this stage.
  Shapes results_;  // Of the last.
  Precision precision_;
  int capacity_ = 0;

  std::deque<Worker> workers_;
  std::mutex mutex_;
  std::condition_variable worker_freed_;
  std::vector<Worker*> free_workers_;
};

}  // namespace lockstep::predictor
