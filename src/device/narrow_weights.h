// Which FP32 and TF32 products on a GPU take weights of 16 bits as they are stored.
#pragma once

#include "core/layout.h"

namespace lockstep::inline device {

// With more rows, an FP32 copy of the weights is as quick.
inline constexpr Index kMostRowsOfNarrowProduct = 256;

// Tensor cores take only BF16 weights,
// since the terms of the other factor would not fit FP16's range.
constexpr bool gpu_widens_weights(DataType half, Index rows, bool multiplies_bf16) {
  return rows <= (half == DataType::BFloat16 && multiplies_bf16 ? kMostRowsOfNarrowProduct : 32);
}

}  // namespace lockstep::inline device
