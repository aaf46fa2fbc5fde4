// The kernels that are compiled a second time, for packs of eight: 16 bytes of a 16-bit array. Each
// function says whether a call's large arrays are such ones.
#pragma once

#include <algorithm>

#include "device/cuda/geometry.h"
#include "kernels/kernel.h"

namespace lockstep::cuda {

inline bool wants_wide_packs(const ChannelMoments& kernel) { return kernel.x.is_half(); }
inline bool wants_wide_packs(const MakeMask& kernel) { return kernel.x.is_half(); }
inline bool wants_wide_packs(const ApplyMask& kernel) { return kernel.x.is_half(); }
inline bool wants_wide_packs(const PoolWindows<2>& kernel) { return kernel.x.is_half(); }
inline bool wants_wide_packs(const PoolGradient<2>& kernel) { return kernel.x_gradient.is_half(); }
inline bool wants_wide_packs(const TiledPoolGradient& kernel) {
  return kernel.x_gradient.is_half();
}

template <class Kernel>
concept HasWidePacks = requires(const Kernel& kernel) { wants_wide_packs(kernel); };

template <class Kernel>
inline constexpr int kLanesOf = kTakesPacks<Kernel> ? kPackFloats : 1;

// The columns that a thread takes at a time.
template <class Kernel>
int lanes_for([[maybe_unused]] const Kernel& kernel, [[maybe_unused]] Domain domain) {
  if constexpr (HasWidePacks<Kernel>) {
    if (domain.columns % kWidePack == 0 && wants_wide_packs(kernel)) return kWidePack;
  }
  return kLanesOf<Kernel>;
}

}  // namespace lockstep::cuda
