// Collectives of GPU arrays through NCCL.
#pragma once

#include <memory>

#include "device/collective.h"
#include "device/cuda/gpu.h"

namespace lockstep::cuda {

// All ranks call this together. The Gpu must outlive the result.
std::unique_ptr<Transport> connect_nccl(Gpu& gpu, const Peers& peers);

}  // namespace lockstep::cuda
