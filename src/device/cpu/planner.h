// Plans convolutions and matrix products, with our own methods or with oneDNN.
#pragma once

#include <memory>
#include <vector>

#include "core/layout.h"
#include "device/cpu/cpu_device.h"
#include "device/cpu/onednn.h"
#include "device/tuning_cache.h"

namespace lockstep::cpu {

enum class Algorithm { Library, Direct, Winograd, Depthwise };

class Planner {
 public:
  Planner(int threads, InstructionSet instructions, TuningCache cache = TuningCache());

  // Whether products of this type are widened to FP32, a block at a time.
  bool widens(DataType type) const {
    return is_half(type) && !(type == DataType::BFloat16 && multiplies_bf16_);
  }

  // Returns the algorithms that can compute the problem, within a limit on the workspace.
  std::vector<Algorithm> candidates(const ConvolutionProblem& problem) const;
  // Chooses an algorithm by rule or by timing, as the problem's `tuning` asks.
  Algorithm choose(const ConvolutionProblem& problem);

  // The library takes no epilogue, and has its own count of threads.
  std::unique_ptr<Routine> plan(const ConvolutionProblem& problem, const ConvolutionArrays& given,
                                Algorithm algorithm, int threads);

  // The device runs an epilogue that the chosen algorithm cannot.
  std::unique_ptr<Routine> plan(const ConvolutionProblem& problem, const ConvolutionArrays& arrays,
                                Device& device);
  std::unique_ptr<Routine> plan(const MatrixProduct& product, Device& device);

  int threads() const { return threads_; }

 private:
  Algorithm fastest(ConvolutionProblem problem, const std::vector<Algorithm>& algorithms);

  int threads_;
  int width_;  // The floats in a vector of the instruction set.
  bool multiplies_bf16_;
  OneDnn library_;
  TuningCache cache_;
};

}  // namespace lockstep::cpu
