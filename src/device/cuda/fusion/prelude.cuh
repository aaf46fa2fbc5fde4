// What the headers of generated kernels take from the headers that NVRTC does not get.
#pragma once

#define LOCKSTEP_HOST_DEVICE __device__ __forceinline__
#define INFINITY __builtin_bit_cast(float, 0x7F800000)

namespace std {
using uint16_t = unsigned short;
using uint32_t = unsigned;
}  // namespace std

namespace lockstep {
using Index = long long;
}  // namespace lockstep
