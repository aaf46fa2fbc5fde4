// Convolutions through cuDNN: the plans made so far, and the trials that choose them.
#pragma once

#include <map>
#include <memory>

#include "device/cuda/convolution_plan.h"
#include "device/cuda/cudnn_library.h"

namespace lockstep::cuda {

// The GPU must be selected while this plans or is destroyed.
class Convolutions {
 public:
  Convolutions(Device& device, CudnnLibrary& cudnn) : device_(device), cudnn_(cudnn) {}

  std::unique_ptr<Routine> plan(const ConvolutionProblem& wanted, const ConvolutionArrays& arrays);

 private:
  ConvolutionPlan choose(const ConvolutionProblem& problem, const EpilogueForm& epilogue);
  std::unique_ptr<Routine> routine(const ConvolutionPlan& plan, const ConvolutionProblem& problem,
                                   const ConvolutionArrays& arrays);

  Device& device_;
  CudnnLibrary& cudnn_;
  TuningCache winners_;
  std::unique_ptr<Stream> trial_stream_;
  std::map<std::pair<ConvolutionProblem, EpilogueForm>, ConvolutionPlan> plans_;
};

}  // namespace lockstep::cuda
