// Fused attention, forward or backward, as a graph of cuDNN's.
#pragma once

#include "device/cuda/cudnn_plan.h"
#include "device/problems.h"

namespace lockstep::cuda {

namespace attention_array {
enum Id {
  kQuery = 1,
  kKey,
  kValue,
  kOutput,
  kLogSums,
  kOutputGradient,
  kQueryGradient,
  kKeyGradient,
  kValueGradient,
  kMask,
};
}

// Returns the plans, best first. Throws std::runtime_error, with the reason, if cuDNN rejects the
// problem or is known to get it wrong.
std::vector<CudnnPlan> attention_engines(const AttentionProblem& problem,
                                         const CudnnTarget& target);

}  // namespace lockstep::cuda
