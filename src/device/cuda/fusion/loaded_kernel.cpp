#include "device/cuda/fusion/loaded_kernel.h"

#include <dlfcn.h>

#include "core/error.h"
#include "device/cuda/capture.h"
#include "device/cuda/cuda_streams.h"

// The module does not link the driver, so that it also loads on a host without one.
#define DRIVER(function)                                       \
  ([] {                                                        \
    static void* const kFunction = driver_symbol(#function);   \
    return reinterpret_cast<decltype(&(function))>(kFunction); \
  }())

namespace lockstep::cuda {
namespace {

void* driver_symbol(const char* name) {
  static void* const kDriver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* const symbol = kDriver != nullptr ? dlsym(kDriver, name) : nullptr;
  if (symbol == nullptr) fail("NVIDIA's driver has no {}. Check it with `trainer doctor`.", name);
  return symbol;
}

// The driver and the runtime give an error the same number.
void check_driver(CUresult status, const char* action) {
  check(static_cast<cudaError_t>(status), action);
}

}  // namespace

LoadedKernel::LoadedKernel(const Gpu& gpu, const std::string& cubin, const std::string& name)
    : gpu_(gpu) {
  gpu_.select();
  const auto turn = hold_off_captures();
  check_driver(DRIVER(cuModuleLoadData)(&module_, cubin.data()),
               "load a fused kernel, which `fuse: false` does without");
  // Asking for a function ends its lazy loading.
  const CUresult status = DRIVER(cuModuleGetFunction)(&function_, module_, name.c_str());
  if (status != CUDA_SUCCESS) DRIVER(cuModuleUnload)(module_);
  check_driver(status, "load a fused kernel");
}

LoadedKernel::~LoadedKernel() {
  gpu_.select();
  DRIVER(cuModuleUnload)(module_);
}

void LoadedKernel::launch(Index blocks, Extents block, Stream& stream,
                          std::span<std::uint64_t> arguments) const {
  std::vector<void*> addresses;
  addresses.reserve(arguments.size());
  for (std::uint64_t& argument : arguments) addresses.push_back(&argument);
  check_driver(DRIVER(cuLaunchKernel)(function_, blocks, 1, 1, block.x, block.y, block.z, 0,
                                      select(stream), addresses.data(), nullptr),
               "launch a fused kernel");
}

}  // namespace lockstep::cuda
