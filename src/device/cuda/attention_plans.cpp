#include "device/cuda/attention_plans.h"

#include <algorithm>

namespace lockstep::cuda {

const CudnnPlan* AttentionPlans::find(const AttentionProblem& problem, const CudnnTarget& target) {
  // Each plan runs a compiler, so a net whose shapes keep changing is better off without.
  constexpr std::size_t kMostProblems = 64;
  if (!plans_.contains(problem)) {
    if (plans_.size() == kMostProblems) return nullptr;
    const std::vector<CudnnPlan> engines = attention_engines(problem, target);
    const auto built = std::ranges::find_if(engines, &CudnnPlan::build);
    plans_[problem] = built != engines.end() ? std::optional(*built) : std::nullopt;
  }
  const std::optional<CudnnPlan>& plan = plans_.at(problem);
  return plan ? &*plan : nullptr;
}

CudnnAddresses addresses_of(const AttentionArrays& arrays) {
  using namespace attention_array;
  return {{kQuery, arrays.query},
          {kKey, arrays.key},
          {kValue, arrays.value},
          {kOutput, arrays.output},
          {kLogSums, arrays.log_sums},
          {kOutputGradient, arrays.output_gradient},
          {kQueryGradient, arrays.query_gradient},
          {kKeyGradient, arrays.key_gradient},
          {kValueGradient, arrays.value_gradient}};
}

}  // namespace lockstep::cuda
