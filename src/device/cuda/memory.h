// Device memory and pinned host memory.
#pragma once

#include "device/cuda/gpu.h"
#include "device/device.h"

namespace lockstep::cuda {

Buffer allocate(const Gpu& gpu, Index bytes, Memory memory);

// Returns the free memory of the selected GPU.
Index free_bytes();

}  // namespace lockstep::cuda
