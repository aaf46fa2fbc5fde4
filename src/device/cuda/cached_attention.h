// Attention to a cache of keys and values, for generation.
#pragma once

#include <memory>

#include "device/device.h"

namespace lockstep::cuda {

// The GPU must be selected. Throws Error if the heads are too large.
std::unique_ptr<Routine> plan_cached_attention(const CachedAttention& problem);

}  // namespace lockstep::cuda
