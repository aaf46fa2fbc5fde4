// The versions and files of NVIDIA's libraries, as this process loaded them.
#pragma once

#include <string>
#include <vector>

#include "device/gpu_backend.h"

namespace lockstep::cuda {

std::vector<Library> loaded_libraries();

// "2.28.9".
std::string nccl_version();

}  // namespace lockstep::cuda
