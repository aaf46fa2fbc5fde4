// The CPU back end: OpenMP threads and SIMD for kernels and convolutions, oneDNN for the rest.
#pragma once

#include <memory>
#include <vector>

#include "device/device.h"

namespace lockstep::inline device {

enum class InstructionSet { Baseline, Avx2, Avx512 };

// Returns the number of floats in a vector of the instruction set.
constexpr int width_of(InstructionSet instructions) {
  if (instructions == InstructionSet::Avx512) return 16;
  return instructions == InstructionSet::Avx2 ? 8 : 4;
}

// Returns the instruction sets that this processor runs, the best last.
std::vector<InstructionSet> supported_instruction_sets();

std::unique_ptr<Device> make_cpu_device(
    int threads, InstructionSet instructions = supported_instruction_sets().back());

}  // namespace lockstep::inline device
