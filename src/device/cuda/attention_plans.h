// Which problems of attention cuDNN takes, and its plans for them.
#pragma once

#include <map>
#include <optional>

#include "device/cuda/attention_graph.h"

namespace lockstep::cuda {

class AttentionPlans {
 public:
  // Null if there is none. The answer for a problem never changes.
  const CudnnPlan* find(const AttentionProblem& problem, const CudnnTarget& target);

 private:
  std::map<AttentionProblem, std::optional<CudnnPlan>> plans_;
};

CudnnAddresses addresses_of(const AttentionArrays& arrays);

}  // namespace lockstep::cuda
