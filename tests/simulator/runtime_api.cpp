// CUDA's runtime: devices, memory, streams, events and graphs.
#include "simulator/runtime_api.h"

#include <cstring>
#include <utility>

#include "simulator/count.h"

namespace lockstep::simulator {
namespace {

cudaError_t status_of_device(Machine& machine, int gpu) {
  if (settings().driver_version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  if (machine.gpus().empty()) return cudaErrorNoDevice;
  return 0 <= gpu && gpu < std::ssize(machine.gpus()) ? cudaSuccess : cudaErrorInvalidDevice;
}

void enqueue_copy(Machine& machine, void* to, const void* from, Index bytes, Stream& stream) {
  const Address destination = address_of(to);
  const Address source = address_of(from);
  require(destination + bytes <= source || source + bytes <= destination, "a copy overlaps itself");
  const auto is_pageable = [&](Address address) {
    return !machine.memory.is_on_device(address) && !machine.memory.is_pinned(address, 1);
  };
  require(!stream.is_capturing() || (!is_pageable(source) && !is_pageable(destination)),
          "a copy of pageable memory is captured");
  const auto enqueue = [&](const auto& run) { stream.enqueue({"copy", 2 * bytes, run}); };
  // Pageable memory is the caller's again as soon as the call returns.
  if (is_pageable(source) && is_pageable(destination)) {
    machine.wait(stream.tail.clock);
    std::memcpy(to, from, bytes);
  } else if (is_pageable(source)) {
    enqueue([=, staged = std::string(static_cast<const char*>(from), bytes)](MemoryAccess& memory) {
      memory.upload(destination, staged.data(), bytes);
    });
  } else if (is_pageable(destination)) {
    enqueue([=](MemoryAccess& memory) { memory.download(to, source, bytes); });
    machine.wait(stream.tail.clock);
  } else {
    enqueue([=](MemoryAccess& memory) { memory.copy(destination, source, bytes); });
  }
}

cudaError_t query(Machine& machine, const Position& position) {
  require(position.capture == nullptr, "the host asks about work that was only captured");
  require_captures_allow_call();
  return machine.query(position.clock) ? cudaSuccess : cudaErrorNotReady;
}

}  // namespace
}  // namespace lockstep::simulator

using namespace lockstep::simulator;
using lockstep::Index;

// NOLINTBEGIN(readability-identifier-naming)
cudaError_t cudaGetLastError() { return std::exchange(last_runtime_error, cudaSuccess); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = settings().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call(__func__, [&](Machine& machine) {
    const cudaError_t status = status_of_device(machine, 0);
    if (status == cudaSuccess) *count = static_cast<int>(machine.gpus().size());
    return status;
  });
}

cudaError_t cudaSetDevice(int gpu) {
  return runtime_call(__func__, [&](Machine& machine) {
    const cudaError_t status = status_of_device(machine, gpu);
    if (status == cudaSuccess) machine.select(gpu);
    return status;
  });
}

cudaError_t cudaGetDevice(int* gpu) {
  return runtime_call(__func__, [&](Machine& machine) { *gpu = machine.current_gpu(); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  return runtime_call(__func__, [&](Machine& machine) {
    if (const cudaError_t status = status_of_device(machine, gpu)) return status;
    *properties = {.totalGlobalMem = kGpuBytes,
                   .sharedMemPerBlock = 48 << 10,
                   .regsPerBlock = 64 << 10,
                   .warpSize = 32,
                   .maxThreadsPerBlock = 1024,
                   .maxThreadsDim = {1024, 1024, 64},
                   .maxGridSize = {2147483647, 65535, 65535},
                   .major = settings().capability / 10,
                   .minor = settings().capability % 10,
                   .multiProcessorCount = 132};
    std::memcpy(properties->name, kGpuName, std::strlen(kGpuName) + 1);
    std::memcpy(&properties->uuid, machine.gpus()[gpu].data(), sizeof(Uuid));
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int gpu) {
  return runtime_call(__func__, [&](Machine& machine) {
    switch (attribute) {
      case cudaDevAttrComputeMode: *value = cudaComputeModeDefault; break;
      case cudaDevAttrClockRate: *value = 1'980'000; break;
      case cudaDevAttrKernelExecTimeout: *value = 0; break;
      default: fault("the attribute {} is not simulated", static_cast<int>(attribute));
    }
    return status_of_device(machine, gpu);
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call(__func__, [&](Machine& machine) {
    *free = machine.memory.free_bytes(machine.current_gpu());
    *total = kGpuBytes;
  });
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return runtime_call(__func__, [&](Machine& machine) {
    require_captures_allow_call();
    *address = machine.memory.allocate(machine.current_gpu(), static_cast<Index>(bytes));
    return *address != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return runtime_call(__func__, [&](Machine& machine) {
    require_captures_allow_call();
    *address = machine.memory.allocate_pinned(machine.current_gpu(), static_cast<Index>(bytes));
    return *address != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

cudaError_t cudaFree(void* address) {
  return runtime_call(__func__, [&](Machine& machine) {
    require_captures_allow_call();
    machine.wait(machine.scheduler.end_of(machine.current_gpu()));
    machine.memory.free(machine.current_gpu(), address_of(address));
  });
}

cudaError_t cudaFreeHost(void* address) {
  return runtime_call(__func__, [&](Machine& machine) {
    require_captures_allow_call();
    machine.wait(machine.scheduler.end_of(machine.current_gpu()));
    machine.memory.free_pinned(machine.current_gpu(), address_of(address));
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return runtime_call(__func__, [&](Machine& machine) {
    const Address address = address_of(pointer);
    *attributes = {cudaMemoryTypeUnregistered, machine.current_gpu()};
    if (machine.memory.is_pinned(address, 1)) attributes->type = cudaMemoryTypeHost;
    if (machine.memory.is_on_device(address))
      *attributes = {cudaMemoryTypeDevice, machine.memory.allocation_at(address).gpu};
  });
}

// As under unified addressing, the addresses tell the direction, and may be of two GPUs.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine) {
    const bool to_device = machine.memory.is_on_device(address_of(to));
    const cudaMemcpyKind actual =
        machine.memory.is_on_device(address_of(from))
            ? (to_device ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost)
            : (to_device ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost);
    require(kind == cudaMemcpyDefault || kind == actual, "the copy's kind is not its direction");
    enqueue_copy(machine, to, from, static_cast<Index>(bytes), use_stream(stream));
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t count, cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& /*machine*/) {
    const auto bytes = static_cast<Index>(count);
    use_stream(stream).enqueue({"memset", bytes, [=](MemoryAccess& memory) {
                                  std::memset(memory.write(address_of(to), bytes), value, bytes);
                                }});
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return runtime_call(__func__, [&](Machine& machine) {
    machine.current_gpu();
    *least = 0;
    *greatest = -5;
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return runtime_call(__func__, [&](Machine& machine) {
    require(flags == cudaStreamNonBlocking,
            "streams that wait for the default one are not simulated");
    *stream = machine.add<cudaStream_t>(std::make_shared<Stream>(machine.current_gpu()));
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine) {
    require(!use_stream(stream).is_capturing(), "the stream is being captured");
    machine.destroy<Stream>(stream);
  });
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return runtime_call(__func__, [&](Machine& machine) {
    const Stream& stream = use_stream(handle);
    if (!stream.is_capturing()) return query(machine, stream.tail);
    // This is no fault: CUDA has no call to abandon a capture, so the back end uses this one.
    stream.tail.capture->is_invalid = true;
    return cudaErrorStreamCaptureUnsupported;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return runtime_call(__func__, [&](Machine& machine) {
    const Stream& stream = use_stream(handle);
    require(stream.is_default, "a wait that blocks would never learn that another rank has died");
    require_captures_allow_call();
    machine.wait(stream.tail.clock);
  });
}

// The event may be another GPU's.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return runtime_call(__func__, [&](Machine& machine) {
    require(flags == cudaEventWaitDefault, "external events are not simulated");
    use_stream(stream).wait(*machine.find<Event>(event));
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
  return runtime_call(__func__, [&](Machine& machine) {
    const auto event = std::make_shared<Event>();
    event->is_timed = (flags & cudaEventDisableTiming) == 0;
    *handle = machine.add<cudaEvent_t>(event);
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call(__func__, [&](Machine& machine) { machine.destroy<Event>(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call(
      __func__, [&](Machine& machine) { use_stream(stream).record(machine.use<Event>(event)); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return runtime_call(__func__, [&](Machine& machine) {
    return query(machine, machine.use<Event>(event).position);
  });
}

// Each operation takes a microsecond, so that no choice by timing differs from run to run.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return runtime_call(__func__, [&](Machine& machine) {
    const auto ticks_of = [&](cudaEvent_t handle) {
      const Event& event = machine.use<Event>(handle);
      require(event.ticks != nullptr, "the event is not timed, or was never recorded");
      require(query(machine, event.position) == cudaSuccess, "the event has not been reached");
      return *event.ticks;
    };
    *milliseconds = static_cast<float>(ticks_of(end) - ticks_of(start)) / 1000;
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return runtime_call(__func__,
                      [&](Machine& /*machine*/) { use_stream(stream).begin_capture(mode); });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return runtime_call(__func__, [&](Machine& /*machine*/) {
    const auto& capture = use_stream(stream).tail.capture;
    *status = capture == nullptr    ? cudaStreamCaptureStatusNone
              : capture->is_invalid ? cudaStreamCaptureStatusInvalidated
                                    : cudaStreamCaptureStatusActive;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* handle) {
  return runtime_call(__func__, [&](Machine& machine) {
    *handle = nullptr;
    const std::shared_ptr<Graph> graph = use_stream(stream).end_capture();
    if (graph == nullptr) return cudaErrorStreamCaptureInvalidated;
    *handle = machine.add<cudaGraph_t>(graph);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t handle,
                                          unsigned long long /*flags*/) {
  return runtime_call(__func__, [&](Machine& machine) {
    const Graph& graph = machine.use<Graph>(handle);
    if (settings().is_counting()) count_graph(graph);
    *executable = machine.add<cudaGraphExec_t>(std::make_shared<ExecutableGraph>(graph));
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine) {
    ++machine.control.graph_launches;
    machine.use<ExecutableGraph>(executable).launch(use_stream(stream));
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call(__func__, [&](Machine& machine) { machine.destroy<Graph>(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return runtime_call(__func__,
                      [&](Machine& machine) { machine.destroy<ExecutableGraph>(executable); });
}
// NOLINTEND(readability-identifier-naming)
