#include "device/cuda/cuda_streams.h"

#include <thread>

#include "device/cuda/capture.h"

namespace lockstep::cuda {
namespace {

bool is_pageable(const void* address) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, address), "look up an address");
  return attributes.type == cudaMemoryTypeUnregistered;
}

class CudaEvent final : public Event {
 public:
  CudaEvent(const Gpu& gpu, Timing timing) : gpu_(gpu) {
    gpu_.select();
    const unsigned flags = timing == Timing::On ? cudaEventDefault : cudaEventDisableTiming;
    check(cudaEventCreateWithFlags(OutPointer(event_), flags), "make an event");
  }

  ~CudaEvent() override { gpu_.select(); }

  cudaEvent_t handle() const { return event_.get(); }

  void synchronize() override {
    gpu_.await([this] { return cudaEventQuery(handle()); });
  }

  // A fault counts as reached too, and the next wait reports it.
  bool reached() override {
    gpu_.select();
    return cudaEventQuery(handle()) != cudaErrorNotReady;
  }

  double seconds_since(const Event& earlier) const override {
    gpu_.select();
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, static_cast<const CudaEvent&>(earlier).handle(),
                               handle()),
          "time an event");
    return milliseconds / 1000;
  }

 private:
  const Gpu& gpu_;
  Handle<cudaEvent_t, cudaEventDestroy> event_;
};

class CudaStream final : public Stream {
 public:
  CudaStream(const Gpu& gpu, Priority priority) : gpu_(gpu) {
    gpu_.select();
    int least = 0;
    int greatest = 0;
    check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "list the streams' priorities");
    const int level = priority == Priority::High ? greatest : least;
    check(cudaStreamCreateWithPriority(OutPointer(stream_), cudaStreamNonBlocking, level),
          "make a stream");
  }

  ~CudaStream() override { gpu_.select(); }

  cudaStream_t select() const {
    gpu_.select();
    return stream_.get();
  }

  void copy(void* destination, const void* source, Index bytes) override {
    if (bytes == 0) return;
    cudaStream_t stream = select();
    // For pageable memory the driver would wait by itself, deaf to the faults of other ranks.
    if (is_pageable(destination) || is_pageable(source)) synchronize();
    const BlockingScope for_queue(WaitReason::Device, "");
    check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream), "copy memory");
  }

  void clear(void* destination, Index bytes) override {
    const BlockingScope for_queue(WaitReason::Device, "");
    if (bytes > 0) check(cudaMemsetAsync(destination, 0, bytes, select()), "clear memory");
  }

  // Not cudaLaunchHostFunc: its function may not call CUDA, as a CUDA-aware MPI does.
  void submit(HostTask& task) override {
    synchronize();
    task.start();
    const BlockingScope wait(WaitReason::Ranks, task.name());
    while (!task.finished()) std::this_thread::yield();
  }

  void record(Event& event) override {
    const BlockingScope for_queue(WaitReason::Device, "");
    check(cudaEventRecord(static_cast<CudaEvent&>(event).handle(), select()), "record an event");
  }

  void wait(Event& event) override {
    const BlockingScope for_queue(WaitReason::Device, "");
    check(cudaStreamWaitEvent(select(), static_cast<CudaEvent&>(event).handle()),
          "make a stream wait");
  }

  void synchronize() override {
    if (is_capturing(*this)) throw NeedsTheHost();
    gpu_.await([this] { return cudaStreamQuery(stream_.get()); });
  }

  std::unique_ptr<Routine> capture(const std::function<void()>& enqueue,
                                   bool has_collectives) override {
    return capture_graph(gpu_, *this, enqueue, has_collectives);
  }

 private:
  const Gpu& gpu_;
  Handle<cudaStream_t, cudaStreamDestroy> stream_;
};

}  // namespace

std::unique_ptr<Stream> make_stream(const Gpu& gpu, Priority priority) {
  return std::make_unique<CudaStream>(gpu, priority);
}

std::unique_ptr<Event> make_event(const Gpu& gpu, Timing timing) {
  return std::make_unique<CudaEvent>(gpu, timing);
}

// Not a poll, which could find the stream busy for ever if another thread keeps feeding it.
void await_default_stream(const Gpu& gpu) {
  gpu.select();
  const BlockingScope wait(WaitReason::Device, "");
  check(cudaStreamSynchronize(cudaStreamLegacy), "finish the work that gives an input");
}

cudaStream_t select(Stream& stream) { return static_cast<CudaStream&>(stream).select(); }

}  // namespace lockstep::cuda
