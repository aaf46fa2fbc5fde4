// Divides a job's ranks among the copies of a model, their stages, and the slices of their tensors.
#pragma once

#include <memory>
#include <vector>

#include "distributed/context.h"

namespace lockstep::inline distributed {

struct ParallelDims {
  int tensor = 1;
  int pipeline = 1;
};

// The ranks are taken host by host, so tensor-parallel ranks share a host wherever they can.
class ParallelGroups {
 public:
  // All ranks of the context's world call this together. That world need not be bound. Throws Error
  // unless the ranks make up whole copies of the model. The context must outlive the groups.
  ParallelGroups(const Context& context, ParallelDims dims);

  const ParallelDims& dims() const { return dims_; }
  // The ranks that hold the slices of this rank's stage. It is bound.
  ProcessGroup& tensor() const { return *tensor_; }
  // The ranks that hold one copy of the model. It is bound if there are several stages.
  ProcessGroup& model() const { return *model_; }
  // This rank and its likes in the other copies. The roots of all copies form one such group.
  ProcessGroup& data() const { return *data_; }

  int stage() const { return stage_; }
  // The rank of model() that this rank exchanges activations with, in that stage.
  int peer_in(int stage) const { return peers_[stage]; }

 private:
  ParallelDims dims_;
  int stage_ = 0;
  std::vector<int> peers_;  // By stage.
  std::unique_ptr<ProcessGroup> model_;
  std::unique_ptr<ProcessGroup> tensor_;
  std::unique_ptr<ProcessGroup> data_;
};

}  // namespace lockstep::inline distributed
