#include "fake_runtime.h"

#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <utility>

namespace lockstep::cuda::fake {
namespace {

using Work = std::vector<std::function<void()>>;

// A handle, like an allocation, is the address of its bytes.
struct Object {
  int gpu;
  std::vector<std::byte> bytes;
  Work work;  // Of a graph.
};

std::recursive_mutex mutex;
std::map<const void*, Object> objects;
std::vector<std::string> violations;

// Unlike CUDA's, a new thread has no GPU, so that relying on the default shows.
thread_local int current_gpu = -1;
thread_local std::string doomed_function;
thread_local std::vector<cudaStream_t> capturing;  // The first began it.
thread_local std::vector<cudaEvent_t> captured_events;
thread_local Work captured;
thread_local bool is_void = false;

bool is_capturing(cudaStream_t stream) { return std::ranges::count(capturing, stream) > 0; }

// One call of the runtime.
class Call {
 public:
  explicit Call(const char* function) : function_(function) {
    if (current_gpu < 0) complain("with no GPU selected");
  }

  Object& use(const void* handle) const {
    Object& object = objects.at(handle);
    if (object.gpu != current_gpu)
      complain(fmt::format("for GPU {} with GPU {} current", object.gpu, current_gpu));
    return object;
  }

  template <class Handle>
  cudaError_t make(Handle* handle, std::size_t size = 1, Work work = {}) const {
    if (doomed_function == function_) {
      doomed_function.clear();
      return cudaErrorMemoryAllocation;
    }
    std::vector<std::byte> bytes(size);
    *handle = reinterpret_cast<Handle>(bytes.data());
    objects[*handle] = {current_gpu, std::move(bytes), std::move(work)};
    return cudaSuccess;
  }

  cudaError_t destroy(const void* handle) const {
    use(handle);
    objects.erase(handle);
    return cudaSuccess;
  }

  cudaError_t enqueue(cudaStream_t stream, const std::function<void()>& work) const {
    use(stream);
    is_capturing(stream) ? captured.push_back(work) : work();
    return cudaSuccess;
  }

  cudaError_t query(const void* handle) const {
    use(handle);
    if (!capturing.empty()) complain("during a capture");
    return cudaSuccess;
  }

  void complain(const std::string& what) const { violations.push_back(function_ + ' ' + what); }

 private:
  std::scoped_lock<std::recursive_mutex> lock_{mutex};
  std::string function_;
};

}  // namespace

std::vector<std::string> take_violations() {
  const std::scoped_lock lock(mutex);
  return std::exchange(violations, {});
}

int live_objects(int gpu) {
  const std::scoped_lock lock(mutex);
  return static_cast<int>(
      std::ranges::count(objects, gpu, [](const auto& entry) { return entry.second.gpu; }));
}

void fail_next(const std::string& function) { doomed_function = function; }

}  // namespace lockstep::cuda::fake

using namespace lockstep::cuda::fake;

// NOLINTBEGIN(readability-identifier-naming)
cudaError_t cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu > 1) return cudaErrorInvalidDevice;
  current_gpu = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t /*status*/) { return "a planted fault"; }

cudaError_t cudaMalloc(void** address, size_t bytes) { return Call(__func__).make(address, bytes); }
cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return Call(__func__).make(address, bytes);
}
cudaError_t cudaFree(void* address) { return Call(__func__).destroy(address); }
cudaError_t cudaFreeHost(void* address) { return Call(__func__).destroy(address); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const Call call(__func__);
  *free = *total = size_t{1} << (20 + current_gpu);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const Call call(__func__);
  const bool is_ours = std::ranges::any_of(objects, [&](const auto& entry) {
    const std::vector<std::byte>& bytes = entry.second.bytes;
    return bytes.data() <= address && address < bytes.data() + bytes.size();
  });
  attributes->type = is_ours ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return Call(__func__).enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return Call(__func__).enqueue(stream, [=] { std::memset(to, value, bytes); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  const Call call(__func__);
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/,
                                         int /*priority*/) {
  return Call(__func__).make(stream);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return Call(__func__).destroy(stream); }

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const Call call(__func__);
  if (!is_capturing(stream)) return call.query(stream);
  call.use(stream);
  is_void = true;
  return cudaErrorStreamCaptureUnsupported;
}

// Other code has left a crashed kernel in the default stream of GPU 1.
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Call call(__func__);
  if (stream != cudaStreamLegacy) call.complain("would never learn that another rank has died");
  return current_gpu == 0 ? cudaSuccess : cudaErrorLaunchFailure;
}

// The event may be another GPU's.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  Call(__func__).use(stream);
  if (std::ranges::count(captured_events, event) > 0) capturing.push_back(stream);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return Call(__func__).make(event);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return Call(__func__).destroy(event); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return Call(__func__).query(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Call call(__func__);
  call.use(event);
  call.use(stream);
  if (is_capturing(stream)) captured_events.push_back(event);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Call call(__func__);
  call.use(start);
  *milliseconds = 0;
  return call.query(end);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const Call call(__func__);
  if (mode == cudaStreamCaptureModeGlobal) call.complain("in a mode that binds other threads");
  call.query(stream);
  capturing = {stream};
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  Call(__func__).use(stream);
  *status = is_capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Call call(__func__);
  call.use(stream);
  if (capturing.empty() || capturing[0] != stream) call.complain("of a stream that began none");
  capturing.clear();
  captured_events.clear();
  Work work = std::exchange(captured, {});
  if (std::exchange(is_void, false)) return cudaErrorStreamCaptureInvalidated;
  return call.make(graph, 1, std::move(work));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  const Call call(__func__);
  return call.make(executable, 1, call.use(graph).work);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const Call call(__func__);
  for (const auto& work : call.use(executable).work) call.enqueue(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return Call(__func__).destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return Call(__func__).destroy(executable);
}
// NOLINTEND(readability-identifier-naming)
