// The communicator of a job that mpirun or srun started.
#pragma once

#include <mpi.h>

#include <memory>

#include "distributed/process_group.h"

namespace lockstep::inline distributed {

std::unique_ptr<ProcessGroup> make_mpi_process_group(MPI_Comm parent, int group = 0);

// Of one that make_mpi_process_group made.
MPI_Comm mpi_handle_of(const ProcessGroup& communicator);

}  // namespace lockstep::inline distributed
