// Sums of device arrays through MPI: for the CPU, and for ranks that share a GPU.
#pragma once

#include <mpi.h>

#include <memory>

#include "device/device.h"

namespace lockstep::inline distributed {

enum class MpiRoute {
  HostMemory,      // The device's memory is the host's.
  Staged,          // Through pinned memory: MPI never sees a device pointer.
  DevicePointers,  // For a CUDA-aware MPI, whose non-blocking collectives do not take them.
};

std::unique_ptr<Collectives> make_mpi_collectives(MPI_Comm parent, Device& device, MpiRoute route);

}  // namespace lockstep::inline distributed
