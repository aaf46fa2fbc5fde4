// What the headers of generated kernels take from the headers that NVRTC does not get.
#pragma once

#define LOCKSTEP_HOST_DEVICE __device__ __forceinline__
#define INFINITY (1.0F / 0.0F)  // NVRTC 12.1 has no built-in function that makes it a constant.

namespace std {
using uint16_t = unsigned short;
using uint32_t = unsigned;
}  // namespace std

namespace lockstep {
using Index = long long;
}  // namespace lockstep
