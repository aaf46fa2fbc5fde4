#include "device/cuda/libraries.h"

#include <cublasLt.h>
#include <cudnn.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <nccl.h>

#include <filesystem>

#include "device/cuda/inventory.h"

namespace lockstep::cuda {
namespace {

// Links are followed, since only the name of the driver's file tells its release.
std::string file_of(auto* function) {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(function), &library) == 0) return "";
  std::error_code ignored;
  return std::filesystem::canonical(library.dli_fname, ignored);
}

std::string version_text(std::size_t code) {
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

GpuLibrary driver() {
  GpuLibrary driver{.name = "NVIDIA driver"};
  int supported = 0;
  cudaDriverGetVersion(&supported);
  if (supported > 0) driver.version = "for CUDA " + cuda_version_text(supported);
  if (const Handle<void*, dlclose> library{dlopen("libcuda.so.1", RTLD_LAZY)}) {
    driver.path = file_of(dlsym(library.get(), "cuInit"));
  }
  return driver;
}

// Without a driver the runtime may not answer. It then has at least the version of its headers.
GpuLibrary runtime() {
  int code = CUDART_VERSION;
  cudaRuntimeGetVersion(&code);
  return {"CUDA runtime", cuda_version_text(code), file_of(cudaRuntimeGetVersion)};
}

}  // namespace

std::vector<GpuLibrary> loaded_libraries() {
  return {driver(),
          runtime(),
          {"cuDNN", version_text(cudnnGetVersion()), file_of(cudnnGetVersion)},
          {"cuBLASLt", version_text(cublasLtGetVersion()), file_of(cublasLtGetVersion)},
          {"NCCL", nccl_version(), file_of(ncclGetVersion)}};
}

std::string nccl_version() {
  int code = 0;
  ncclGetVersion(&code);
  return version_text(code);
}

}  // namespace lockstep::cuda
