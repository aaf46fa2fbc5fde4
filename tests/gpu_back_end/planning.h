// Planning with the real cuDNN, for the simulator's H100.
#pragma once

#include <array>
#include <vector>

#include "device/cuda/convolution_plan.h"
#include "device/cuda/cudnn_library.h"
#include "device/cuda/inventory.h"
#include "lockstep/error.h"

namespace lockstep::cuda {

inline constexpr std::array kPasses{ConvolutionPass::Forward, ConvolutionPass::DataGradient,
                                    ConvolutionPass::WeightGradient};

inline CudnnTarget h100() {
  struct Planner {
    ~Planner() { gpu.select(); }

    Gpu gpu{0};
    CudnnLibrary cudnn{gpu, describe_gpu(0)};
  };
  static Planner planner;
  planner.gpu.select();
  return planner.cudnn.target();
}

// Why this convolution has no plan in some pass or precision. Empty if it has in all.
inline std::string planning_fault(ConvolutionProblem problem) {
  const CudnnTarget target = h100();
  try {
    for (const ConvolutionPass pass : kPasses) {
      for (const Precision precision :
           {Precision::Fp32, Precision::Tf32, Precision::Bf16, Precision::Fp16}) {
        problem.pass = pass;
        problem.precision = precision;
        problem.deterministic = precision == Precision::Fp32;
        plan_by_heuristics(problem, {}, target);
      }
    }
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace lockstep::cuda
