// Planning with the real cuDNN for an H100 that is not there. The properties are nominal ones, and
// engines that are compiled at run time cannot load, so a real card may get another engine.
#pragma once

#include <array>

#include "device/cuda/convolution_plan.h"
#include "lockstep/error.h"
#include "support/files.h"

namespace lockstep::cuda {

inline constexpr std::array kPasses{ConvolutionPass::Forward, ConvolutionPass::DataGradient,
                                    ConvolutionPass::WeightGradient};

inline CudnnTarget h100() {
  return {.description = test::read_text(test::data_folder() / "h100-device-properties.json"),
          .capability = 90,
          .workspace_limit = convolution_workspace_limit(Index{80} << 30)};
}

// Why this convolution cannot be planned in some pass or precision. Empty if it can in all.
inline std::string planning_fault(ConvolutionProblem problem) {
  static const CudnnTarget target = h100();
  try {
    for (const ConvolutionPass pass : kPasses) {
      for (const Precision precision : {Precision::Fp32, Precision::Tf32}) {
        problem.pass = pass;
        problem.precision = precision;
        const ConvolutionPlan plan(problem, target);
      }
    }
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace lockstep::cuda
