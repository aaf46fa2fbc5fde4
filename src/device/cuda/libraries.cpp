#include "device/cuda/libraries.h"

#include <cublasLt.h>
#include <cudnn.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <nccl.h>
#include <nvrtc.h>

#include <filesystem>

#include "device/cuda/inventory.h"

namespace lockstep::cuda {
namespace {

std::string version_text(std::size_t code) {
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

Library driver() {
  Library driver{.name = "NVIDIA driver"};
  int supported = 0;
  cudaDriverGetVersion(&supported);
  if (supported > 0) driver.version = "for CUDA " + cuda_version_text(supported);
  if (const Handle<void*, dlclose> library{dlopen("libcuda.so.1", RTLD_LAZY)}) {
    driver.path = library_path(dlsym(library.get(), "cuInit"));
  }
  return driver;
}

// Without a driver the runtime may not answer. It then has at least the version of its headers.
Library runtime() {
  int code = CUDART_VERSION;
  cudaRuntimeGetVersion(&code);
  return {"CUDA runtime", cuda_version_text(code), library_path(cudaRuntimeGetVersion)};
}

std::string nvrtc_builtins_name() { return "libnvrtc-builtins.so." + nvrtc_version(); }

Library nvrtc_builtins() {
  const Handle<void*, dlclose> library{dlopen(nvrtc_builtins_name().c_str(), RTLD_LAZY)};
  if (!library) return {"NVRTC's built-ins"};
  return {"NVRTC's built-ins", nvrtc_version(),
          library_path(dlsym(library.get(), "getBuiltinHeader"))};
}

std::string cudnn_version() {
  return fmt::format("{}, for CUDA {}", version_text(cudnnGetVersion()),
                     cuda_version_text(static_cast<int>(cudnnGetCudartVersion())));
}

}  // namespace

void load_nvrtc_builtins() {
  const auto file =
      std::filesystem::path(library_path(nvrtcVersion)).replace_filename(nvrtc_builtins_name());
  dlopen(file.c_str(), RTLD_NOW);  // If it lies elsewhere, NVRTC's own search may still find it.
}

std::vector<Library> loaded_libraries() {
  return {driver(),
          {"CUDA back end", "for CUDA " + cuda_version_text(CUDART_VERSION), library_path(runtime)},
          runtime(),
          {"cuDNN", cudnn_version(), library_path(cudnnGetProperty)},
          {"cuBLASLt", version_text(cublasLtGetVersion()), library_path(cublasLtGetVersion)},
          {"NCCL", nccl_version(), library_path(ncclGetVersion)},
          {"NVRTC", nvrtc_version(), library_path(nvrtcVersion)},
          nvrtc_builtins()};
}

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  nvrtcVersion(&major, &minor);
  return fmt::format("{}.{}", major, minor);
}

std::string nccl_version() {
  int code = 0;
  ncclGetVersion(&code);
  return version_text(code);
}

}  // namespace lockstep::cuda
