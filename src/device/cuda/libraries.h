// The versions and files of NVIDIA's libraries, as this process loaded them.
#pragma once

#include <string>
#include <vector>

#include "device/gpu_backend.h"

namespace lockstep::cuda {

// NVRTC opens this part of itself by its bare name, so it misses one that lies beside it in a
// folder off the search path. cuDNN could then compile nothing, and so not fuse attention. This
// must come before cuDNN's first plan.
void load_nvrtc_builtins();

std::vector<Library> loaded_libraries();

// "13.0".
std::string nvrtc_version();
// "2.28.9".
std::string nccl_version();

}  // namespace lockstep::cuda
