// One rank's part of a language model: its layers' weights, their cache, and their programs.
#pragma once

#include "distributed/parallel_groups.h"
#include "inference/replica.h"
#include "inference/scheduler.h"

namespace lockstep::inline inference {

// A batch is padded to one of a few sizes, and all else about it is a value on the device. So a
// few programs serve all steps, and a GPU replays each as a graph.
class DecodingStage {
 public:
  // All ranks of the context's world call this together.
  DecodingStage(const Context& context, const ParallelGroups& groups, const std::string& net_file,
                const std::vector<std::string>& weights_files, const GeneratorOptions& options);

  const LoadedModel& model() const { return *model_; }
  // They are the same on all ranks.
  const SchedulerLimits& limits() const { return limits_; }

  // Runs the stage's layers, and sends the results on. The last stage returns the token of each of
  // the batch's requests instead. A later stage must have received the batch.
  std::vector<Token> run(DecodingBatch batch);
  // Takes the results of the stage before, which is running this batch.
  void receive(const DecodingBatch& batch);

 private:
  // Memory for the blobs that cross to or from a neighbouring stage, which lie end to end.
  struct Link {
    Buffer memory;
    std::map<Index, std::unique_ptr<Routine>> transfers;  // By the number of tokens.
  };

  bool is_first() const { return groups_.stage() == 0; }
  bool is_last() const { return groups_.stage() == groups_.dims().pipeline - 1; }
  Net& net() { return replica_->net(); }

  void load(const Context& context, const std::string& net_file,
            const std::vector<std::string>& weights_files, const GeneratorOptions& options);
  void allocate_cache(const Context& context);
  ProgramKey key_for(Index tokens, Index requests);
  void transfer(Collective::Kind kind, Index tokens);

  const ParallelGroups& groups_;
  SchedulerLimits limits_;
  std::optional<LoadedModel> model_;
  Link incoming_;
  Link outgoing_;
  std::optional<Replica> replica_;  // Last, since it waits for the device as it ends.
};

}  // namespace lockstep::inline inference
