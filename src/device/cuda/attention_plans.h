// Which problems of attention cuDNN takes, and its plans for them.
#pragma once

#include <map>
#include <set>

#include "device/cuda/attention_graph.h"

namespace lockstep::cuda {

class AttentionPlans {
 public:
  // Returns null if there is no plan, and then logs why, once for each reason. The answer for a
  // problem never changes.
  const CudnnPlan* find(const AttentionProblem& problem, const CudnnTarget& target);

 private:
  std::map<AttentionProblem, CudnnPlan> plans_;
  std::set<AttentionProblem> refused_;
  std::set<std::string> reasons_;  // The reasons that have been logged.
};

CudnnAddresses addresses_of(const AttentionArrays& arrays);

}  // namespace lockstep::cuda
