#include "device/cuda/gpu.h"

#include <chrono>
#include <exception>
#include <optional>
#include <thread>

#include "core/error.h"

namespace lockstep::cuda {
namespace {

using namespace std::chrono_literals;

// After this long, a wait sleeps between polls and leaves its core to the data loader.
constexpr auto kSpin = 1ms;
constexpr auto kBackoff = 50us;

// How long a rank that is already failing waits for collectives that others may never join.
constexpr auto kGraceWhileUnwinding = 10s;

const char* remedy(cudaError_t status) {
  switch (status) {
    case cudaErrorMemoryAllocation:
      return "Use a smaller batch, or see with nvidia-smi what else is using the GPU.";
    case cudaErrorDevicesUnavailable:
      return "Another process holds the GPU in exclusive mode: choose a free one with --gpu.";
    case cudaErrorInitializationError:
      return "A fork of a process that has used a GPU cannot use one: start it afresh, as "
             "Python's multiprocessing does with \"spawn\". Otherwise check nvidia-smi.";
    case cudaErrorSystemNotReady:
      return "On a machine with NVSwitches, start the service nvidia-fabricmanager, in the "
             "driver's version.";
    case cudaErrorIllegalAddress:
    case cudaErrorMisalignedAddress:
    case cudaErrorLaunchFailure:
      return "An earlier kernel has crashed: run under compute-sanitizer to find it.";
    default: return "Check the GPU and its driver with nvidia-smi and `trainer doctor`.";
  }
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Otherwise a library would later take this error for its own.
  fail("CUDA could not {} ({}). {}", action, cudaGetErrorString(status), remedy(status));
}

Gpu::Gpu(int id) : id_(id) { check(cudaSetDevice(id), fmt::format("open GPU {}", id).c_str()); }

// Once the context exists this fails only on a broken device, and then so does the next call.
void Gpu::select() const noexcept { cudaSetDevice(id_); }

void Gpu::await(const std::function<cudaError_t()>& query) const {
  select();
  const auto start = std::chrono::steady_clock::now();
  Activity shown{WaitReason::Device, "", BlockingScope::current_iteration()};
  std::optional<BlockingScope> wait;
  cudaError_t status = query();
  for (; status == cudaErrorNotReady; status = query()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    // The host is ahead, so only the GPU can tell which collective it has come to.
    const Activity* reached = waited < kSpin ? nullptr : first_unfinished();
    if (reached != nullptr && *reached != shown) {
      wait.reset();
      shown = *reached;
    }
    if (!wait) wait.emplace(shown.awaited, shown.what, shown.iteration);
    for (CollectiveMonitor* work : remote_) {
      if (waited > kGraceWhileUnwinding && std::uncaught_exceptions() > 0) work->abandon();
      work->check_health();
    }
    waited < kSpin ? std::this_thread::yield() : std::this_thread::sleep_for(kBackoff);
  }
  check(status, "finish the GPU's work");
  // A collective that fails may still end, with a wrong sum.
  for (CollectiveMonitor* work : remote_) work->check_health();
}

const Activity* Gpu::first_unfinished() const {
  for (CollectiveMonitor* work : remote_) {
    if (const Activity* activity = work->first_unfinished()) return activity;
  }
  return nullptr;
}

}  // namespace lockstep::cuda
