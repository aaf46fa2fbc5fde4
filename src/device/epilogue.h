// An epilogue as a pass of its own.
#pragma once

#include "device/device.h"

namespace lockstep::inline device {

// Both add the epilogue's kernel to a routine that leaves it out.
std::unique_ptr<Routine> with_epilogue(Device& device, std::unique_ptr<Routine> routine,
                                       const ConvolutionProblem& problem,
                                       const ConvolutionArrays& arrays);
std::unique_ptr<Routine> with_epilogue(Device& device, std::unique_ptr<Routine> routine,
                                       const MatrixProduct& product);

}  // namespace lockstep::inline device
