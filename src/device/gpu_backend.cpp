#include "device/gpu_backend.h"

#include <dlfcn.h>

#include <filesystem>

#include "core/error.h"

namespace lockstep {

const GpuBackend& load_gpu_backend() {
  const auto path =
      std::filesystem::path(library_path(load_gpu_backend)).replace_filename("liblockstep_cuda.so");
  if (!std::filesystem::exists(path)) {
    fail("this build has no CUDA back end. Install the CUDA toolkit, cuDNN and NCCL, and rebuild.");
  }
  // Never closed: CUDA's libraries do not survive being unloaded.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, "lockstep_gpu_backend") : nullptr;
  if (entry == nullptr) {
    fail("the CUDA back end does not load ({}). Add that library's folder to LD_LIBRARY_PATH.",
         dlerror());
  }
  return *reinterpret_cast<decltype(&lockstep_gpu_backend)>(entry)();
}

}  // namespace lockstep
