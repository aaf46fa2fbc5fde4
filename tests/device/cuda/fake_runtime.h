// A stand-in for the part of CUDA's runtime that streams, memory and graphs use. It has two GPUs,
// does its work at once, and notes each call that is made while the wrong GPU is current.
#pragma once

#include <string>
#include <vector>

namespace lockstep::cuda::fake {

// Since the last call: "cudaFree for GPU 0 with GPU 1 current".
std::vector<std::string> take_violations();

// Streams, events, allocations and graphs.
int live_objects(int gpu);

// The next call of this function on this thread fails.
void fail_next(const std::string& function);

}  // namespace lockstep::cuda::fake
