#include "device/cuda/cuda_device.h"

#include "core/error.h"
#include "device/cuda/attention_plans.h"
#include "device/cuda/cached_attention.h"
#include "device/cuda/capture.h"
#include "device/cuda/convolutions.h"
#include "device/cuda/cuda_streams.h"
#include "device/cuda/fusion/fused_kernels.h"
#include "device/cuda/inventory.h"
#include "device/cuda/kernel_routine.h"
#include "device/cuda/matrix_products.h"
#include "device/cuda/memory.h"
#include "device/cuda/narrow_products.h"
#include "device/cuda/nccl_transport.h"
#include "device/cuda/product_padding.h"
#include "device/narrow_weights.h"

namespace lockstep::cuda {
namespace {

class CudaDevice final : public Device {
 public:
  CudaDevice(int id, const GpuInfo& info)
      : gpu_(id),
        name_(info.name),
        capability_(info.capability),
        cudnn_(gpu_, info),
        fused_(gpu_, info) {}

  ~CudaDevice() override {
    gpu_.select();
    ending_ = hold_off_captures();
  }

  std::string description() const override { return fmt::format("GPU {}, {}", gpu_.id(), name_); }
  bool is_gpu() const override { return true; }
  std::unique_ptr<Device> reopen() const override { return open_device(gpu_.id()); }

  bool supports_matmul(DataType type) const override {
    constexpr int kAmpere = 80;
    return type != DataType::BFloat16 || capability_ >= kAmpere;
  }

  bool widens_weights(DataType half, Index rows) const override {
    return gpu_widens_weights(half, rows, supports_matmul(DataType::BFloat16));
  }

  std::optional<double> peak_flops(Precision precision) const override {
    return cuda::peak_flops(gpu_.id(), precision);
  }

  Index free_bytes() const override {
    gpu_.select();
    return cuda::free_bytes();
  }

  Buffer allocate(Index bytes, Memory memory) override {
    return cuda::allocate(gpu_, bytes, memory);
  }

  std::unique_ptr<Stream> make_stream(Priority priority) override {
    return cuda::make_stream(gpu_, priority);
  }

  std::unique_ptr<Event> make_event(Timing timing) override {
    return cuda::make_event(gpu_, timing);
  }

  std::unique_ptr<Routine> plan(const KernelCall& call) override { return plan_kernel(call); }

  std::unique_ptr<Routine> plan(const Fusion& fusion) override { return fused_.plan(fusion); }

  std::unique_ptr<Routine> plan(const ConvolutionProblem& problem,
                                const ConvolutionArrays& arrays) override {
    gpu_.select();
    return convolutions_.plan(problem, arrays);
  }

  Index pitch_multiple(Precision precision) const override {
    return tensor_core_pitch_multiple(precision);
  }

  std::unique_ptr<Routine> plan(const MatrixProduct& product) override {
    gpu_.select();
    return product.narrow_right ? plan_narrow_product(*this, product) : products_.plan(product);
  }

  bool needs_attention_masks() const override { return true; }

  bool supports_attention(const AttentionProblem& problem) override {
    gpu_.select();
    return attention_.find(problem, cudnn_.target()) != nullptr;
  }

  std::unique_ptr<Routine> plan_attention(const AttentionProblem& problem,
                                          const AttentionArrays& arrays) override {
    gpu_.select();
    const CudnnPlan* const plan = attention_.find(problem, cudnn_.target());
    if (plan == nullptr) fail("cuDNN has no fused attention in this layer's precision. Use TF32.");
    return cudnn_.routine(*plan, addresses_of(arrays));
  }

  std::unique_ptr<Routine> plan_cached_attention(const CachedAttention& problem) override {
    gpu_.select();
    return cuda::plan_cached_attention(problem);
  }

  std::unique_ptr<Transport> connect(const Peers& peers) override {
    return connect_nccl(gpu_, peers);
  }

 private:
  std::unique_lock<std::mutex> ending_;  // Outlasts the libraries' handles.
  Gpu gpu_;
  std::string name_;
  int capability_;
  CudnnLibrary cudnn_;
  FusedKernels fused_;
  Convolutions convolutions_{*this, cudnn_};
  AttentionPlans attention_;
  MatrixProducts products_{*this};
};

// Comes before the libraries start, whose complaints about a card are harder to read.
void require_code(const Gpu& gpu, const GpuInfo& info) {
  constexpr int kOldestWithCuda12 = 70;
  constexpr int kOldest = CUDART_VERSION >= 13000 ? 75 : kOldestWithCuda12;
  gpu.select();
  const cudaError_t status = probe_kernels();
  const std::string card = fmt::format("GPU {} ({}, sm_{})", gpu.id(), info.name, info.capability);
  if (info.capability < kOldestWithCuda12) fail("{} is too old. Use a Volta card or later.", card);
  if (info.capability < kOldest) fail("{} is too old for CUDA 13. Rebuild with CUDA 12.", card);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
      status == cudaErrorUnsupportedPtxVersion || status == cudaErrorJitCompilerNotFound) {
    fail("this build has no code that {} can load, only for \"{}\". Rebuild with CUDA_ARCH={}.",
         card, LOCKSTEP_CUDA_ARCH, info.capability);
  }
  check(status, "load the kernels");
}

// A context lasts as long as its process, and an exclusive GPU admits only one. The rank that
// examines all GPUs would so lock the other ranks out of theirs.
void release_if_exclusive(int id) {
  int mode = cudaComputeModeDefault;
  cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, id);
  if (mode == cudaComputeModeExclusiveProcess && cudaSetDevice(id) == cudaSuccess)
    cudaDeviceReset();
  cudaGetLastError();  // The examination has reported what is wrong with the GPU.
}

}  // namespace

std::unique_ptr<Device> open_device(int id) {
  const GpuInfo info = describe_gpu(id);
  require_code(Gpu(id), info);
  return std::make_unique<CudaDevice>(id, info);
}

GpuHealth examine_device(int id) {
  GpuHealth health;
  try {
    const GpuInfo info = describe_gpu(id);
    const Gpu gpu(id);
    health.free_bytes = free_bytes();
    require_code(gpu, info);
    health.has_code = true;
    open_device(id);
  } catch (const Error& error) {
    health.problem = error.what();
  }
  release_if_exclusive(id);
  return health;
}

}  // namespace lockstep::cuda
