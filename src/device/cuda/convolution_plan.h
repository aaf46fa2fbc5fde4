// One pass of a convolution as a cuDNN execution plan. Only its source file sees cudnn-frontend,
// which is slow to compile.
#pragma once

#include <cudnn.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "device/problems.h"

namespace cudnn_frontend::graph {
class Graph;
}

namespace lockstep::cuda {

inline constexpr Index kConvolutionAlignment = 16;  // Of each array, in bytes.

// An engine that needs more is passed over, however fast it is.
constexpr Index convolution_workspace_limit(Index gpu_bytes) {
  return std::min(gpu_bytes / 16, Index{1} << 30);
}

// The GPU that a plan is for: a handle's or, where there is none, one that is only described.
struct CudnnTarget {
  cudnnHandle_t handle = nullptr;
  std::string description;  // cuDNN's device properties, as JSON.
  int capability = 0;
  Index workspace_limit = 0;
};

// In elements, along Caffe's axes.
struct ConvolutionStrides {
  std::vector<Index> input;
  std::vector<Index> weights;
  std::vector<Index> output;

  bool operator==(const ConvolutionStrides&) const = default;
};

// Copies share one plan.
class ConvolutionPlan {
 public:
  // Throws Error if cuDNN rejects the problem or has no engine for it.
  ConvolutionPlan(const ConvolutionProblem& problem, const CudnnTarget& target);
  // For arrays that need not be channels-last.
  ConvolutionPlan(const ConvolutionProblem& problem, const ConvolutionStrides& strides,
                  const CudnnTarget& target);

  Index workspace_bytes() const;
  // cuDNN's name for the engine and its settings.
  std::string engine() const;
  // As the planned graph holds them.
  ConvolutionStrides strides() const;

  // Runs on the handle's stream.
  void enqueue(cudnnHandle_t handle, const ConvolutionArrays& arrays, void* workspace) const;

 private:
  std::shared_ptr<cudnn_frontend::graph::Graph> graph_;
};

}  // namespace lockstep::cuda
