// One pass of a convolution, with any epilogue, as a graph of cuDNN's.
#pragma once

#include <optional>

#include "device/cuda/cudnn_plan.h"
#include "device/problems.h"

namespace lockstep::cuda {

namespace convolution_array {
enum Id { kInput = 1, kWeights, kOutput, kBias, kAddend };
}

// An epilogue without its addresses. cuDNN gets the bias in the output's type.
struct EpilogueForm {
  auto operator<=>(const EpilogueForm&) const = default;

  bool bias = false;
  std::optional<DataType> addend;
  bool relu = false;
  float ceiling = INFINITY;
};

// In elements, along Caffe's axes.
struct ConvolutionStrides {
  std::vector<Index> input;
  std::vector<Index> weights;
  std::vector<Index> output;
};

// Returns the plans, best first. Those that are not precise enough, or pass the workspace limit, do
// not build. Throws std::runtime_error if cuDNN rejects the problem.
std::vector<CudnnPlan> convolution_engines(const ConvolutionProblem& problem,
                                           const EpilogueForm& epilogue,
                                           const ConvolutionStrides& strides,
                                           const CudnnTarget& target,
                                           bool only_tensor_cores = false);

}  // namespace lockstep::cuda
