// CUDA's driver, as far as it describes the GPUs. The simulator's soname is the driver's, so a
// program that opens libcuda.so.1 gets these.
#include <cuda.h>

#include "simulator/machine.h"

using namespace lockstep::simulator;

// NOLINTBEGIN(readability-identifier-naming)
CUresult cuDriverGetVersion(int* version) {
  *version = settings().driver_version;
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned /*flags*/) {
  return api_call(__func__, CUDA_ERROR_UNKNOWN, [](Machine& machine) {
    return machine.gpus().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetCount(int* count) {
  return api_call(__func__, CUDA_ERROR_UNKNOWN,
                  [&](Machine& machine) { *count = static_cast<int>(machine.gpus().size()); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*gpu*/) {
  return api_call(__func__, CUDA_ERROR_UNKNOWN, [&](Machine& /*machine*/) {
    switch (attribute) {
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = settings().capability / 10; break;
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = settings().capability % 10; break;
      default: fault("the attribute {} is not simulated", static_cast<int>(attribute));
    }
  });
}
// NOLINTEND(readability-identifier-naming)
