// Collectives of device arrays through MPI: for the CPU, and for ranks that share a GPU.
#pragma once

#include <mpi.h>

#include <memory>

#include "device/device.h"

namespace lockstep::inline distributed {

// The most that one call of MPI sums. The default gradient bucket is smaller.
inline constexpr Index kLargestMpiSumBytes = Index{64} << 20;

enum class MpiRoute {
  HostMemory,      // The device's memory is the host's.
  Staged,          // Through pinned memory: MPI never sees a device pointer.
  DevicePointers,  // For a CUDA-aware MPI, whose non-blocking collectives do not take them.
};

// All ranks of `parent` call this together, with the same route.
std::unique_ptr<Transport> make_mpi_transport(MPI_Comm parent, Device& device, MpiRoute route);

}  // namespace lockstep::inline distributed
