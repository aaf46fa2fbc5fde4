// Plans the hand-written kernels of src/kernels, which nvcc compiles in one file.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "device/device.h"

namespace lockstep::cuda {

std::unique_ptr<Routine> plan_kernel(const KernelCall& call);

// Whether this build's kernels load on the selected GPU.
cudaError_t probe_kernels();

}  // namespace lockstep::cuda
