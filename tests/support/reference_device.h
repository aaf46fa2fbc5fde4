// A CPU that runs a GPU's program step for step, so that the two can be compared.
#pragma once

#include <memory>

#include "device/device.h"

namespace lockstep::test {

// It takes the precisions and the attention that `gpu` takes, so a net compiles to the same steps
// on both. It computes those in FP32, from factors that it has rounded to the precision.
std::unique_ptr<Device> make_reference_device(Device& gpu);

// Whether a routine of that device is a convolution, a matrix product or attention.
bool is_library_call(const Routine& routine);

}  // namespace lockstep::test
