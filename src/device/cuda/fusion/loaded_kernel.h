// A generated kernel on one GPU. CUDA's runtime could load none before 12.8, so the driver does.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <span>
#include <string>

#include "device/cuda/geometry.h"
#include "device/cuda/gpu.h"

namespace lockstep::cuda {

class LoadedKernel {
 public:
  // Loads the code at once, even where CUDA loads lazily.
  LoadedKernel(const Gpu& gpu, const std::string& cubin, const std::string& name);
  LoadedKernel(const LoadedKernel&) = delete;
  LoadedKernel& operator=(const LoadedKernel&) = delete;
  // CUDA may wait for the whole GPU here, so the caller holds off captures.
  ~LoadedKernel();

  // Each argument lies in the low bytes of its word.
  void launch(Index blocks, Extents block, Stream& stream,
              std::span<std::uint64_t> arguments) const;

 private:
  const Gpu& gpu_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
};

}  // namespace lockstep::cuda
