// Convolutions through cuDNN: its handle, and the plans made so far.
#pragma once

#include <map>
#include <memory>

#include "device/cuda/convolution_plan.h"
#include "device/gpu_backend.h"

namespace lockstep::cuda {

// The GPU must be selected to make one, to plan and to destroy one.
class Convolutions {
 public:
  explicit Convolutions(const GpuInfo& gpu);

  std::unique_ptr<Routine> plan(const ConvolutionProblem& problem, const ConvolutionArrays& arrays);

 private:
  Handle<cudnnHandle_t, cudnnDestroy> handle_;
  CudnnTarget target_;
  std::map<ConvolutionProblem, ConvolutionPlan> plans_;
};

}  // namespace lockstep::cuda
