// NVIDIA's libraries as pip installs them, which is the only copy on many hosts that have PyTorch.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep::inline device {

// The folders named `nvidia` on the sys.path of $LOCKSTEP_PYTHON or, if that has none, of python3.
std::vector<std::filesystem::path> nvidia_package_folders();

// The library's path in the first of those folders that has it for this major version of CUDA.
// Otherwise its bare name, which leaves the search to the system.
std::filesystem::path find_pip_library(const std::string& name, int cuda_major,
                                       const std::vector<std::filesystem::path>& folders);

// Loads the libraries that the back end for this major version of CUDA needs. Throws Error if one
// is missing. A library that is loaded already stays.
void load_pip_libraries(int cuda_major, const std::vector<std::filesystem::path>& folders);

}  // namespace lockstep::inline device
