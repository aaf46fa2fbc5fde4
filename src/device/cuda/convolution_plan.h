// The choice of cuDNN's engine for a convolution, and of whether that does the epilogue too.
#pragma once

#include <algorithm>
#include <functional>

#include "device/cuda/convolution_graph.h"
#include "device/tuning_cache.h"

namespace lockstep::cuda {

// An engine that needs more workspace is passed over, however fast it is.
constexpr Index convolution_workspace_limit(Index gpu_bytes) {
  return std::min(gpu_bytes / 16, Index{1} << 30);
}

struct ConvolutionPlan {
  std::string name() const { return cudnn.engine() + (has_epilogue ? " with the epilogue" : ""); }

  CudnnPlan cudnn;
  bool has_epilogue;
};

// Both functions throw Error if cuDNN rejects the problem or has no engine for it.
ConvolutionPlan plan_by_heuristics(const ConvolutionProblem& problem, const EpilogueForm& epilogue,
                                   const CudnnTarget& target);

// Times the best few plans if the problem allows it, unless the cache knows the winner.
// `seconds_of` includes an epilogue that the plan leaves out, and throws Error for a plan that it
// cannot run.
ConvolutionPlan plan_convolution(const ConvolutionProblem& problem, const EpilogueForm& epilogue,
                                 const CudnnTarget& target, TuningCache& cache,
                                 const std::function<double(const ConvolutionPlan&)>& seconds_of);

}  // namespace lockstep::cuda
