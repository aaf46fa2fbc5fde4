// What the entry points of CUDA's runtime have in common.
#pragma once

#include "simulator/streams.h"

namespace lockstep::simulator {

inline thread_local cudaError_t last_runtime_error = cudaSuccess;

cudaError_t runtime_call(std::string_view name, const auto& body) {
  const cudaError_t status = api_call(name, cudaErrorUnknown, body);
  if (status != cudaSuccess && status != cudaErrorNotReady) last_runtime_error = status;
  return status;
}

}  // namespace lockstep::simulator
