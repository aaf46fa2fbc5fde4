#include "device/cuda/attention_plans.h"

#include <glog/logging.h>

#include "core/error.h"

namespace lockstep::cuda {
namespace {

// Throws std::runtime_error, with the reason, if no plan builds.
CudnnPlan first_plan_for(const AttentionProblem& problem, const CudnnTarget& target) {
  std::string first_refusal;
  for (const CudnnPlan& engine : attention_engines(problem, target)) {
    const std::optional<std::string> refusal = engine.refusal_to_build();
    if (!refusal) return engine;
    if (first_refusal.empty()) first_refusal = *refusal;
  }
  fail(
      "cuDNN could not compile it. See that `trainer doctor` finds NVRTC's built-ins. cuDNN says: "
      "{}",
      first_refusal);
}

void log_refusal(const AttentionProblem& problem, const char* reason) {
  // Only rank 0 logs warnings. In 16 bits the reason may be one host's, such as a missing library.
  const bool is_alike_on_all_ranks = storage_of(problem.precision) == DataType::Float32;
  LOG_AT_LEVEL(is_alike_on_all_ranks ? google::GLOG_WARNING : google::GLOG_ERROR) << fmt::format(
      "Attention is not fused, which takes more time and memory, for {}x{} tokens and {} of {}: {}",
      problem.batch, problem.queries, counted(problem.heads, "head"), problem.head_size, reason);
}

}  // namespace

const CudnnPlan* AttentionPlans::find(const AttentionProblem& problem, const CudnnTarget& target) {
  // Each plan runs a compiler, so a net whose shapes keep changing is better off unfused.
  constexpr std::size_t kMostPlans = 64;
  if (plans_.contains(problem)) return &plans_.at(problem);
  if (refused_.contains(problem)) return nullptr;
  try {
    if (plans_.size() == kMostPlans)
      fail("it has been compiled for {} other shapes already. Pad inputs to fewer sizes",
           kMostPlans);
    return &plans_.emplace(problem, first_plan_for(problem, target)).first->second;
  } catch (const std::runtime_error& error) {
    refused_.insert(problem);
    if (reasons_.insert(error.what()).second) log_refusal(problem, error.what());
    return nullptr;
  }
}

CudnnAddresses addresses_of(const AttentionArrays& arrays) {
  using namespace attention_array;
  CudnnAddresses addresses{{kQuery, arrays.query},
                           {kKey, arrays.key},
                           {kValue, arrays.value},
                           {kOutput, arrays.output},
                           {kLogSums, arrays.log_sums},
                           {kOutputGradient, arrays.output_gradient},
                           {kQueryGradient, arrays.query_gradient},
                           {kKeyGradient, arrays.key_gradient},
                           {kValueGradient, arrays.value_gradient}};
  if (arrays.mask != nullptr) addresses.emplace(kMask, arrays.mask);
  return addresses;
}

}  // namespace lockstep::cuda
