// The work of a Generator, for callers inside Lockstep, which bring their own Context.
#pragma once

#include <deque>
#include <memory>

#include "distributed/parallel_groups.h"
#include "inference/scheduler.h"

namespace lockstep::inline inference {

class DecodingStage;

// Every rank of a model's copy runs the same scheduler on the same calls, so only activations and
// the chosen tokens travel between them. In a step, each stage runs the batch that the stage before
// it ran in the last step. A pipeline therefore has as many batches in flight as it has stages.
class GenerationEngine {
 public:
  // All ranks of the context's world call this together. The context replaces the options' device,
  // and must outlive the engine.
  GenerationEngine(const Context& context, const std::string& net_file,
                   const std::vector<std::string>& weights_files, const GeneratorOptions& options);
  GenerationEngine(const GenerationEngine&) = delete;
  GenerationEngine& operator=(const GenerationEngine&) = delete;
  ~GenerationEngine();

  // These are Generator's. Only step() involves the other ranks.
  RequestId submit(Request request) { return scheduler_.submit(std::move(request)); }
  std::vector<Update> step();
  void cancel(RequestId request) { scheduler_.cancel(request); }
  bool is_idle() const { return scheduler_.request_count() == 0; }

  // The requests that run or wait.
  Index request_count() const { return scheduler_.request_count(); }
  const SchedulerLimits& limits() const { return scheduler_.limits(); }
  const ParallelGroups& groups() const { return groups_; }
  Precision precision() const;
  Index weight_bytes() const;

 private:
  void require_same_calls() const;
  std::vector<Token> share(const std::vector<Token>& chosen) const;

  ParallelGroups groups_;
  std::unique_ptr<DecodingStage> stage_;
  Scheduler scheduler_;
  std::deque<DecodingBatch> in_flight_;  // Those that the second and later stages run next.
  bool is_intact_ = true;
};

}  // namespace lockstep::inline inference
