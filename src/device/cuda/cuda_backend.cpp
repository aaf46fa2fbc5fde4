// The entry point of the module.
#include <cudnn.h>

#include <mutex>

#include "device/cuda/cuda_device.h"
#include "device/cuda/cuda_streams.h"
#include "device/cuda/fusion/compiler.h"
#include "device/cuda/inventory.h"
#include "device/cuda/libraries.h"

namespace lockstep::cuda {
namespace {

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend() { load_nvrtc_builtins(); }

  std::vector<GpuInfo> inventory() const override { return list_gpus(); }
  std::unique_ptr<Device> open(int id) const override {
    static std::once_flag is_warm;
    std::call_once(is_warm, warm_up_nvrtc);
    return open_device(id);
  }
  void await_default_stream(int id) const override { cuda::await_default_stream(Gpu(id)); }
  std::vector<Library> libraries() const override { return loaded_libraries(); }
  int cuda_major_of_cudnn() const override {
    return static_cast<int>(cudnnGetCudartVersion() / 1000);
  }
  GpuHealth health(int id) const override { return examine_device(id); }
  GpuProperties properties(int id) const override { return caffe_properties(id); }
};

}  // namespace
}  // namespace lockstep::cuda

const lockstep::GpuBackend* lockstep_gpu_backend() {
  static const lockstep::cuda::CudaBackend backend;
  return &backend;
}
