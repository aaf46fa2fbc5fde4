// Runs fusions as kernels that are generated for them.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "device/cuda/fusion/loaded_kernel.h"
#include "device/device.h"
#include "device/gpu_backend.h"

namespace lockstep::cuda {

// The generated kernels of one device. Each is loaded as it is first planned, so never during a
// capture, and stays loaded for the routines and graphs that use it.
class FusedKernels {
 public:
  FusedKernels(const Gpu& gpu, GpuInfo card) : gpu_(gpu), card_(std::move(card)) {}

  std::unique_ptr<Routine> plan(const Fusion& fusion);

 private:
  const Gpu& gpu_;
  GpuInfo card_;
  std::unordered_map<std::string, LoadedKernel> loaded_;  // By source.
};

}  // namespace lockstep::cuda
