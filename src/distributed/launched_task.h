// What the variables of mpirun, srun and their like say about this process, before MPI has started.
#pragma once

#include <optional>
#include <string>

namespace lockstep::inline distributed {

// How the tasks can find one another: PMI is the interface between MPI and what starts it.
enum class Pmi {
  None,    // As under `srun --mpi=none`.
  Mpirun,  // Whichever an MPI's own mpirun or mpiexec offers.
  Pmix,
  Other,  // PMI-1, PMI-2 or Cray's.
};

struct LaunchedTask {
  int rank;
  int tasks;  // At least this many were started together. Some starters do not give the total.
  Pmi pmi;
  std::string variables;  // The settings that say so, for messages.
};

// Returns nothing for a process that runs alone: one that has no such variables, a scheduler's only
// task, or one that merely inherits the variables of a Slurm step. Those reach the commands of the
// shell of `srun --pty`, and the script of a job that was submitted from a step.
std::optional<LaunchedTask> launched_task();

// Logs a warning, once, if this process runs alone in the shell of a Slurm step of several tasks.
void warn_of_unused_tasks();

// Whether this process belongs to the script of a Slurm job, and not to one of its steps.
bool is_in_batch_script();

}  // namespace lockstep::inline distributed
