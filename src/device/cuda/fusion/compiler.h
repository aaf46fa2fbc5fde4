// Compiles generated kernels with NVRTC.
#pragma once

#include "device/cuda/fusion/generator.h"
#include "device/gpu_backend.h"

namespace lockstep::cuda {

// During its first compilation in a process, NVRTC takes over SIGINT and SIGTERM with a handler
// that can deadlock, and it then restores the old handlers without their flags. This compiles an
// empty program, so that it happens before there is a run to lose.
void warm_up_nvrtc();

// Returns machine code for the card, since a driver refuses the PTX of a newer NVRTC. It compiles
// only what neither this process nor the cache on disk has. Any thread may call this, and the
// result lasts as long as the process. Throws Error if NVRTC does not work or know the card.
const std::string& cubin_for(const KernelSource& source, const GpuInfo& card);

}  // namespace lockstep::cuda
