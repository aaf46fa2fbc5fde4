// A convolution in 16 bits, as FP32 convolutions of blocks that are widened one after another.
#pragma once

#include <memory>

#include "device/cpu/convolution_blocks.h"
#include "device/cpu/planner.h"
#include "device/cpu/row_copy.h"

namespace lockstep::cpu {

// Limits for blocks that run fast, and take less memory than the 16-bit arrays save.
BlockLimits widening_limits(const ConvolutionProblem& problem, int threads);

// `planner` plans the FP32 convolutions, and outlives the routine. The routine takes mixed types,
// runs the epilogue, and is a BlockProducer.
std::unique_ptr<Routine> plan_widened(const ConvolutionProblem& problem,
                                      const ConvolutionArrays& arrays, BlockLimits limits,
                                      Planner& planner, int threads, CopyRows* copy);

}  // namespace lockstep::cpu
