#include "device/cuda/convolutions.h"

#include <glog/logging.h>

#include <cstdint>

#include "core/error.h"
#include "device/cuda/cuda_streams.h"

namespace lockstep::cuda {
namespace {

// A net whose shapes change at every step would otherwise fill the host's memory with plans.
constexpr std::size_t kMostCachedPlans = 4096;

void check_cudnn(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail("cuDNN could not {} ({}). See with `trainer doctor` that it suits this GPU and driver.",
       action, cudnnGetErrorString(status));
}

class ConvolutionRoutine final : public Routine {
 public:
  ConvolutionRoutine(cudnnHandle_t handle, ConvolutionPlan plan, const ConvolutionArrays& arrays)
      : handle_(handle), plan_(std::move(plan)), arrays_(arrays) {
    for (const void* array : {arrays.input, arrays.weights, arrays.output}) {
      CHECK_EQ(reinterpret_cast<std::uintptr_t>(array) % kConvolutionAlignment, 0U);
    }
  }

  Index workspace_bytes() const override { return plan_.workspace_bytes(); }

  void enqueue(Stream& stream, void* workspace) override {
    check_cudnn(cudnnSetStream(handle_, select(stream)), "change its stream");
    plan_.enqueue(handle_, arrays_, workspace);
  }

 private:
  cudnnHandle_t handle_;
  ConvolutionPlan plan_;
  ConvolutionArrays arrays_;
};

}  // namespace

Convolutions::Convolutions(const GpuInfo& gpu) {
  check_cudnn(cudnnCreate(Into(handle_)), "start");
  target_ = {.handle = handle_.get(),
             .capability = gpu.capability,
             .workspace_limit = convolution_workspace_limit(gpu.memory_bytes)};
}

std::unique_ptr<Routine> Convolutions::plan(const ConvolutionProblem& problem,
                                            const ConvolutionArrays& arrays) {
  // The handle remembers the last stream that it ran on, which may be gone.
  check_cudnn(cudnnSetStream(handle_.get(), nullptr), "change its stream");
  if (plans_.size() >= kMostCachedPlans) plans_.clear();
  const ConvolutionPlan& plan = plans_.try_emplace(problem, problem, target_).first->second;
  return std::make_unique<ConvolutionRoutine>(handle_.get(), plan, arrays);
}

}  // namespace lockstep::cuda
