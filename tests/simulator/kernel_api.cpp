// How CUDA's runtime learns of a program's kernels, and launches them.
#include "simulator/ptx/fat_binary.h"
#include "simulator/ptx/launch.h"
#include "simulator/runtime_api.h"

namespace lockstep::simulator {
namespace {

struct RegisteredKernel {
  const void* fat_binary;
  std::string name;
};

struct KernelTable {
  std::map<const void*, RegisteredKernel> kernels;  // By the address of the host's stub.
  std::map<const void*, ptx::Module> modules;       // By fat binary, once a kernel is launched.
};

const RegisteredKernel& registered_kernel(Machine& machine, const void* stub) {
  const auto& kernels = machine.state<KernelTable>().kernels;
  require(kernels.contains(stub), "{} is not a kernel", stub);
  return kernels.at(stub);
}

ptx::Kernel& load_kernel(Machine& machine, const void* stub) {
  const auto& [fat_binary, name] = registered_kernel(machine, stub);
  auto& modules = machine.state<KernelTable>().modules;
  if (!modules.contains(fat_binary)) modules.emplace(fat_binary, ptx::ptx_of(fat_binary));
  return modules.at(fat_binary).kernel(name);
}

}  // namespace
}  // namespace lockstep::simulator

using namespace lockstep::simulator;

// NOLINTBEGIN(readability-identifier-naming)
// nvcc's code calls these four as a program or module is loaded and unloaded.
extern "C" {
void** __cudaRegisterFatBinary(void* fat_binary) { return static_cast<void**>(fat_binary); }
void __cudaRegisterFatBinaryEnd(void** /*fat_binary*/) {}
void __cudaUnregisterFatBinary(void** /*fat_binary*/) {}

void __cudaRegisterFunction(void** fat_binary, const char* stub, char* /*device_function*/,
                            const char* name, int /*thread_limit*/, void* /*thread*/,
                            void* /*block*/, void* /*block_size*/, void* /*grid_size*/,
                            int* /*warp_size*/) {
  runtime_call(__func__, [&](Machine& machine) {
    machine.state<KernelTable>().kernels[stub] = {fat_binary, name};
  });
}
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  return runtime_call(__func__, [&](Machine& machine) {
    machine.current_gpu();
    const std::optional<int> architecture =
        ptx::architecture_for(registered_kernel(machine, stub).fat_binary, settings().capability);
    *attributes = {.ptxVersion = architecture.value_or(0)};
    return architecture ? cudaSuccess : cudaErrorNoKernelImageForDevice;
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub,
                                void** arguments) {
  return runtime_call(__func__, [&](Machine& machine) {
    require(config->numAttrs == 0 && config->dynamicSmemBytes == 0,
            "launch attributes and dynamic shared memory are not simulated");
    const auto extents = [](dim3 size) { return ptx::Extents{size.x, size.y, size.z}; };
    ++machine.control.kernel_launches;
    ptx::launch(load_kernel(machine, stub), extents(config->gridDim), extents(config->blockDim),
                arguments, use_stream(config->stream));
  });
}
// NOLINTEND(readability-identifier-naming)
