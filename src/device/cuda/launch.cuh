// Launches a kernel that nvcc has compiled.
#pragma once

#include "device/cuda/cuda_streams.h"
#include "device/cuda/geometry.h"

namespace lockstep::cuda {

template <class Function, class... Arguments>
void launch(Function* function, LaunchShape shape, Stream& stream, const Arguments&... arguments) {
  const auto [grid, block] = shape;
  cudaLaunchConfig_t config{};
  config.gridDim = {grid.x, grid.y, grid.z};
  config.blockDim = {block.x, block.y, block.z};
  config.stream = select(stream);
  check(cudaLaunchKernelEx(&config, function, arguments...), "launch a kernel");
}

}  // namespace lockstep::cuda
