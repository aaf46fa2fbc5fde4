// Planning with the real cuDNN for an H100 that is not there. The properties are nominal ones, and
// engines that are compiled at run time cannot load, so a real card may get another engine.
#pragma once

#include <array>
#include <vector>

#include "device/cuda/convolution_plan.h"
#include "lockstep/error.h"
#include "support/files.h"

namespace lockstep::cuda {

inline constexpr std::array kPasses{ConvolutionPass::Forward, ConvolutionPass::DataGradient,
                                    ConvolutionPass::WeightGradient};

inline CudnnTarget h100() {
  return {.description = test::read_text(test::data_folder() / "h100-device-properties.json"),
          .card = "H100",
          .capability = 90,
          .workspace_limit = convolution_workspace_limit(Index{80} << 30)};
}

// Written out for each rank, so that it owes nothing to core/layout.h.
inline ConvolutionStrides expected_strides(const ConvolutionProblem& problem) {
  const auto of = [](const Shape& shape) -> std::vector<Index> {
    const Index channels = shape[1];
    if (shape.rank() == 4)
      return {shape[2] * shape[3] * channels, 1, shape[3] * channels, channels};
    const Index plane = shape[3] * shape[4] * channels;
    return {shape[2] * plane, 1, plane, shape[4] * channels, channels};
  };
  return {of(problem.input), of(problem.weights), of(problem.output)};
}

// cuDNN plans for many layouts, and cannot know which one the arrays have.
inline std::string stride_fault(const CudnnPlan& plan, const ConvolutionProblem& problem) {
  using namespace convolution_array;
  const ConvolutionStrides own{plan.strides_of(kInput), plan.strides_of(kWeights),
                               plan.strides_of(kOutput)};
  return own == expected_strides(problem) ? "" : "the plan is not channels-last";
}

// Why this convolution is not planned rightly in some pass or precision. Empty if it is in all.
inline std::string planning_fault(ConvolutionProblem problem) {
  static const CudnnTarget target = h100();
  try {
    for (const ConvolutionPass pass : kPasses) {
      for (const Precision precision :
           {Precision::Fp32, Precision::Tf32, Precision::Bf16, Precision::Fp16}) {
        problem.pass = pass;
        problem.precision = precision;
        problem.deterministic = precision == Precision::Fp32;
        std::string fault = stride_fault(plan_by_heuristics(problem, {}, target).cudnn, problem);
        if (!fault.empty()) return fault;
      }
    }
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace lockstep::cuda
