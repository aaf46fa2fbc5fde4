// Runs a fusion on the CPU: on its own, or block by block as the epilogue of a product.
#pragma once

#include <memory>

#include "device/fusion.h"
#include "device/stream.h"

namespace lockstep::cpu {

// `width` is the floats in a vector.
std::unique_ptr<Routine> plan_fusion(const Fusion& fusion, int threads, int width);

// `product` must be a BlockProducer.
std::unique_ptr<Routine> plan_epilogue(std::unique_ptr<Routine> product, const Fusion& fusion,
                                       int threads, int width);

}  // namespace lockstep::cpu
