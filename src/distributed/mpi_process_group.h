// The process groups of a job that mpirun or srun started.
#pragma once

#include <mpi.h>

#include <memory>

#include "distributed/process_group.h"

namespace lockstep::inline distributed {

// Returns the ranks of `parent` that give the same color. All ranks of `parent` call this together.
std::unique_ptr<ProcessGroup> make_mpi_process_group(MPI_Comm parent, int color = 0);

}  // namespace lockstep::inline distributed
