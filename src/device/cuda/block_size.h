// The sizes that the host and the kernels must agree on.
#pragma once

namespace lockstep::cuda {

inline constexpr int kBlockThreads = 256;  // The most in a block.
inline constexpr unsigned kWarpThreads = 32;

}  // namespace lockstep::cuda
