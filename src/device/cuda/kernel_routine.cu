#include "device/cuda/kernel_routine.h"

#include "device/cuda/kernel_routine.cuh"

namespace lockstep::cuda {

std::unique_ptr<Routine> plan_kernel(const KernelCall& call) {
  const auto plan = [&]<class Kernel>(const Kernel& kernel) -> std::unique_ptr<Routine> {
    return std::make_unique<KernelRoutine<Kernel>>(kernel, call.domain);
  };
  return std::visit(plan, call.kernel);
}

cudaError_t probe_kernels() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, map<Elementwise, kPackFloats>);
}

}  // namespace lockstep::cuda
