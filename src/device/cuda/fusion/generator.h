// Writes the CUDA source of a fusion's kernel.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "device/cuda/fusion/geometry.h"

namespace lockstep::cuda {

struct KernelSource {
  std::string name;  // Tells what the kernel does, and ends with a checksum of the text.
  std::string text;  // To follow thread.cuh.
};

// The source fixes the instructions, the types, the widths of the accesses, which strides are 0 or
// 1, and how far loops are unrolled. Extents, other strides, addresses and numbers are arguments.
struct GeneratedKernel {
  KernelSource source;
  // Each lies in the low bytes of its word. The first is left for the address of the workspace,
  // where the parts of each ReduceRows follow those of the one before.
  std::vector<std::uint64_t> arguments;
};

GeneratedKernel generate_kernel(const Fusion& fusion, const FusionGeometry& geometry);

}  // namespace lockstep::cuda
