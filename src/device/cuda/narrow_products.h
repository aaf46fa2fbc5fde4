// FP32 and TF32 matrix products whose right factor stays in 16 bits.
#pragma once

#include <memory>

#include "device/device.h"

namespace lockstep::cuda {

// `product` has a narrow_right.
std::unique_ptr<Routine> plan_narrow_product(Device& device, const MatrixProduct& product);

}  // namespace lockstep::cuda
