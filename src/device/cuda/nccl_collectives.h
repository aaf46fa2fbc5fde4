// Sums over ranks through NCCL.
#pragma once

#include <memory>

#include "device/collectives.h"
#include "device/cuda/gpu.h"

namespace lockstep::cuda {

// All ranks call this together, once for a Gpu. The result must outlive its routines.
std::unique_ptr<Collectives> connect_nccl(Gpu& gpu, const Peers& peers);

}  // namespace lockstep::cuda
