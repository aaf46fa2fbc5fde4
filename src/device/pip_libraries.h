// NVIDIA's libraries as pip installs them, which is the only copy on many hosts that have PyTorch.
#pragma once

#include <filesystem>
#include <vector>

namespace lockstep {

// The folders on the sys.path of $LOCKSTEP_PYTHON, and then of python3, that have such packages.
std::vector<std::filesystem::path> nvidia_package_folders();

// Loads the libraries that the back end for this major version of CUDA needs: each from the first
// of the folders that has it, or else from where the system finds it. Throws Error if one is
// missing. A library that is loaded already stays.
void load_pip_libraries(int cuda_major, const std::vector<std::filesystem::path>& folders);

}  // namespace lockstep
