// CUDA's streams and events.
#pragma once

#include <memory>

#include "device/cuda/gpu.h"
#include "device/device.h"

namespace lockstep::cuda {

std::unique_ptr<Stream> make_stream(const Gpu& gpu, Priority priority);
std::unique_ptr<Event> make_event(const Gpu& gpu, Timing timing);

// Waits for what other code in this process has put into the GPU's default stream.
void await_default_stream(const Gpu& gpu);

// Selects the GPU of a stream that make_stream made, and returns the stream's handle.
cudaStream_t select(Stream& stream);

}  // namespace lockstep::cuda
