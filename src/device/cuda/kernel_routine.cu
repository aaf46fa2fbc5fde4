#include "device/cuda/kernel_routine.h"

#include "device/cuda/cuda_streams.h"
#include "device/cuda/launches.h"
#include "kernels/kernel.h"

namespace lockstep::cuda {
namespace {

dim3 to_dim3(Extents extents) { return {extents.x, extents.y, extents.z}; }

template <class Kernel>
class KernelRoutine final : public Routine {
 public:
  KernelRoutine(const Kernel& kernel, Domain domain) : launches_(kernel, domain) {}

  Index workspace_bytes() const override { return launches_.workspace_bytes(); }

  void enqueue(Stream& stream, void* workspace) override {
    cudaLaunchConfig_t config{};
    config.stream = select(stream);
    launches_.issue(workspace, [&](auto* function, LaunchShape shape, const auto&... arguments) {
      config.gridDim = to_dim3(shape.grid);
      config.blockDim = to_dim3(shape.block);
      check(cudaLaunchKernelEx(&config, function, arguments...), "launch a kernel");
    });
  }

 private:
  Launches<Kernel> launches_;
};

}  // namespace

std::unique_ptr<Routine> plan_kernel(const KernelCall& call) {
  const auto plan = [&]<class Kernel>(const Kernel& kernel) -> std::unique_ptr<Routine> {
    return std::make_unique<KernelRoutine<Kernel>>(kernel, call.domain);
  };
  return std::visit(plan, call.kernel);
}

cudaError_t probe_kernels() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, map<Elementwise, kPackFloats>);
}

}  // namespace lockstep::cuda
