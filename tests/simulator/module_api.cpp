// How CUDA's driver loads the kernels that are compiled at run time, and launches them.
#include <cuda.h>

#include "simulator/ptx/launch.h"
#include "simulator/streams.h"

namespace lockstep::simulator {
namespace {

struct LoadedModule : Object {
  static constexpr const char* kNoun = "module";

  explicit LoadedModule(std::string_view text) : code(text) {}

  ptx::Module code;
  // Of the one function that has been asked for, whose handle is the module's.
  ptx::Kernel* kernel = nullptr;
};

}  // namespace
}  // namespace lockstep::simulator

using namespace lockstep::simulator;

// NOLINTBEGIN(readability-identifier-naming)
// The image is what libraries/nvrtc.cpp gives in place of a cubin.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (is_in_nvidia_library(__builtin_return_address(0))) return CUDA_ERROR_STUB_LIBRARY;
  return api_call(__func__, CUDA_ERROR_INVALID_IMAGE, [&](Machine& machine) {
    require_captures_allow_call();
    const std::string_view text = static_cast<const char*>(image);
    require(text.starts_with("//"), "machine code is not simulated");
    *module = machine.add<CUmodule>(std::make_shared<LoadedModule>(text));
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return api_call(__func__, CUDA_ERROR_NOT_FOUND, [&](Machine& machine) {
    require_captures_allow_call();
    auto& module = machine.use<LoadedModule>(handle);
    require(module.kernel == nullptr, "a second function of a module is not simulated");
    module.kernel = &module.code.kernel(name);
    *function = reinterpret_cast<CUfunction>(handle);
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return api_call(__func__, CUDA_ERROR_UNKNOWN, [&](Machine& machine) {
    require_captures_allow_call();
    machine.wait(machine.scheduler.end_of(machine.current_gpu()));
    machine.destroy<LoadedModule>(module);
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  return api_call(__func__, CUDA_ERROR_UNKNOWN, [&](Machine& machine) {
    require(shared_bytes == 0 && extra == nullptr,
            "dynamic shared memory and packed arguments are not simulated");
    ++machine.control.kernel_launches;
    ptx::launch(*machine.use<LoadedModule>(function).kernel, {grid_x, grid_y, grid_z},
                {block_x, block_y, block_z}, arguments, use_stream(stream));
  });
}
// NOLINTEND(readability-identifier-naming)
