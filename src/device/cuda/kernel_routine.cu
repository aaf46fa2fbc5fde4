#include "device/cuda/kernel_routine.h"

#include "device/cuda/kernel_routine.cuh"

namespace lockstep::cuda {

std::unique_ptr<Routine> plan_kernel(const KernelCall& call) {
  return std::visit([&](const auto& kernel) { return plan_routine(kernel, call.domain); },
                    call.kernel);
}

cudaError_t probe_kernels() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, map<Elementwise, kPackFloats>);
}

}  // namespace lockstep::cuda
