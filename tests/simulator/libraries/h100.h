// An H100 as cuDNN's device properties. The values are nominal ones, and not read from a card.
#pragma once

#include <string_view>

namespace lockstep::simulator {

inline constexpr std::string_view kH100Properties = R"({
  "deviceVer": 900,
  "multiProcessorCount": 132,
  "warpSize": 32,
  "maxSharedMemoryPerBlock": 49152,
  "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024,
  "maxRegistersPerSM": 65536,
  "maxCtasPerSM": 32,
  "maxThreadsPerBlock": 1024,
  "maxThreadsPerSM": 2048,
  "regsPerBlock": 65536,
  "totalGlobalMem": 85017624576,
  "smClockRateKHz": 1980000,
  "l2CacheSize": 52428800,
  "maxBlockSize": [1024, 1024, 64],
  "memClockRateKHz": 2619000,
  "memoryBusWidth": 5120,
  "maxGridSize": [2147483647, 65535, 65535],
  "supportCoopLaunch": 1,
  "pciDeviceId": 0,
  "isTccDriver": 0,
  "cudaDeviceId": 0,
  "driverVer": 13000,
  "deviceName": "NVIDIA H100 80GB HBM3"
})";

}  // namespace lockstep::simulator
