// cuDNN's handle for one GPU, and the routines that run on it.
#pragma once

#include "device/cuda/cudnn_plan.h"
#include "device/cuda/gpu.h"
#include "device/gpu_backend.h"

namespace lockstep::cuda {

class CudnnRoutine final : public Routine {
 public:
  CudnnRoutine(const Gpu& gpu, cudnnHandle_t handle, CudnnPlan plan, CudnnAddresses addresses);
  // The plan's last owner unloads its kernels.
  ~CudnnRoutine() override { gpu_.select(); }

  void set_address(Index array, void* address) { addresses_[array] = address; }
  Index workspace_bytes() const override { return plan_.workspace_bytes(); }
  void enqueue(Stream& stream, void* workspace) override;

 private:
  const Gpu& gpu_;
  cudnnHandle_t handle_;
  CudnnPlan plan_;
  CudnnAddresses addresses_;
};

// The GPU must be selected while this is made, plans or is destroyed.
class CudnnLibrary {
 public:
  CudnnLibrary(const Gpu& gpu, const GpuInfo& info);

  // What to plan for.
  const CudnnTarget& target();
  std::unique_ptr<CudnnRoutine> routine(const CudnnPlan& plan, CudnnAddresses addresses);

 private:
  const Gpu& gpu_;
  Handle<cudnnHandle_t, cudnnDestroy> handle_;
  CudnnTarget target_;
};

inline bool suits_cudnn(const void* array) {
  return reinterpret_cast<std::uintptr_t>(array) % kCudnnAlignment == 0;
}

}  // namespace lockstep::cuda
