// A matrix product in 16 bits, as FP32 products of tiles that each thread widens for itself.
#pragma once

#include <memory>

#include "device/cpu/onednn.h"

namespace lockstep::cpu {

// The routine takes mixed types, runs the epilogue, and is a BlockProducer.
std::unique_ptr<Routine> plan_widened(const MatrixProduct& product, const OneDnn& library,
                                      int threads, CopyRows* copy);

}  // namespace lockstep::cpu
