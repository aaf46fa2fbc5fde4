#include "device/cuda/libraries.h"

#include <cublasLt.h>
#include <cudnn.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <nccl.h>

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

}  // namespace

std::vector<Library> loaded_libraries() {
  return {driver(),
          runtime(),
          {"cuDNN", version_text(cudnnGetVersion()), library_path(cudnnGetVersion)},
          {"cuBLASLt", version_text(cublasLtGetVersion()), library_path(cublasLtGetVersion)},
          {"NCCL", nccl_version(), library_path(ncclGetVersion)}};
}

std::string nccl_version() {
  int code = 0;
  ncclGetVersion(&code);
  return version_text(code);
}

}  // namespace lockstep::cuda
