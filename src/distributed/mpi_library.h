// Facts about the MPI that this process loaded.
#pragma once

#include "core/library.h"

namespace lockstep::inline distributed {

// Asks MPI, which must have started, since its headers can claim support that is switched off.
bool mpi_is_cuda_aware();

Library mpi_library();

}  // namespace lockstep::inline distributed
