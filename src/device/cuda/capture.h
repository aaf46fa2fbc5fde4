// A stream's work as a CUDA graph.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "device/cuda/gpu.h"
#include "device/stream.h"

namespace lockstep::cuda {

// Implements Stream::capture. It also returns null if LOCKSTEP_CUDA_GRAPHS is 0.
std::unique_ptr<Routine> capture_graph(const Gpu& gpu, Stream& stream,
                                       const std::function<void()>& enqueue, bool has_collectives);

bool is_capturing(Stream& stream);

// While the returned lock is held, no other thread captures. A library waits for the whole GPU as
// it destroys a handle, which CUDA refuses during any thread's capture, and which voids that
// capture.
std::unique_lock<std::mutex> hold_off_captures();

// Ends a capture whose work turns out to wait for the stream.
struct NeedsTheHost : std::exception {};

}  // namespace lockstep::cuda
