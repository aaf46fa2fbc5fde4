// The communicator of a job that mpirun or srun started.
#pragma once

#include <mpi.h>

#include <memory>

#include "comm/communicator.h"

namespace lockstep {

std::unique_ptr<Communicator> make_mpi_communicator(MPI_Comm parent, int group = 0);

// Of one that make_mpi_communicator made.
MPI_Comm mpi_handle_of(const Communicator& communicator);

}  // namespace lockstep
