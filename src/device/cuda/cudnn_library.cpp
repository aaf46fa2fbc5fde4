#include "device/cuda/cudnn_library.h"

#include <glog/logging.h>

#include "core/error.h"
#include "device/cuda/convolution_plan.h"
#include "device/cuda/cuda_streams.h"

namespace lockstep::cuda {
namespace {

void check_cudnn(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail("cuDNN could not {} ({}). See with `trainer doctor` that it suits this GPU and driver.",
       action, cudnnGetErrorString(status));
}

}  // namespace

CudnnRoutine::CudnnRoutine(const Gpu& gpu, cudnnHandle_t handle, CudnnPlan plan,
                           CudnnAddresses addresses)
    : gpu_(gpu), handle_(handle), plan_(std::move(plan)), addresses_(std::move(addresses)) {
  for (const auto& [id, address] : addresses_) CHECK(suits_cudnn(address));
}

void CudnnRoutine::enqueue(Stream& stream, void* workspace) {
  check_cudnn(cudnnSetStream(handle_, select(stream)), "change its stream");
  plan_.enqueue(handle_, addresses_, workspace);
}

CudnnLibrary::CudnnLibrary(const Gpu& gpu, const GpuInfo& info) : gpu_(gpu) {
  check_cudnn(cudnnCreate(OutPointer(handle_)), "start");
  target_ = {.handle = handle_.get(),
             .card = info.name,
             .capability = info.capability,
             .workspace_limit = convolution_workspace_limit(info.memory_bytes)};
}

const CudnnTarget& CudnnLibrary::target() {
  // The handle remembers the last stream that it ran on, which may be gone.
  check_cudnn(cudnnSetStream(handle_.get(), nullptr), "change its stream");
  return target_;
}

std::unique_ptr<CudnnRoutine> CudnnLibrary::routine(const CudnnPlan& plan,
                                                    CudnnAddresses addresses) {
  return std::make_unique<CudnnRoutine>(gpu_, handle_.get(), plan, std::move(addresses));
}

}  // namespace lockstep::cuda
