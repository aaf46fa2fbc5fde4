// One GPU as a Device: our kernels, cuDNN, cuBLASLt and NCCL.
#pragma once

#include <memory>

#include "device/gpu_backend.h"

namespace lockstep::cuda {

// Throws Error if the GPU cannot be used, or this build has no code for it.
std::unique_ptr<Device> open_device(int id);

// Tries to open the GPU, and reports how far it got. This process must not have the GPU open.
GpuHealth examine_device(int id);

}  // namespace lockstep::cuda
