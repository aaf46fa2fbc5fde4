// Builds the mpirun or srun command that starts the ranks of a RankMap, without running anything.
#pragma once

#include <string>

#include "launcher/process.h"
#include "launcher/rank_map.h"

namespace lockstep::launcher {

// What every rank exits with if a signal stopped the run early: EX_TEMPFAIL.
constexpr int kStoppedEarly = 75;

struct MpiLauncher {
  // Open MPI 4 and 5 take the same flags. Hydra starts MPICH and Intel MPI.
  enum class Kind { OpenMpi, Hydra, Srun };

  Kind kind;
  std::string program;
  Args flags;  // Extra flags, which follow the generated ones.

  // The signal that mpirun or srun forwards, and that makes the ranks snapshot and stop.
  int stop_signal() const;
  // The signal that makes mpirun or srun kill the ranks at once.
  int abort_signal() const;
};

struct StartOptions {
  int cores_per_rank = 0;       // 0 leaves the ranks unbound.
  bool oversubscribed = false;  // Whether there are more ranks than cores.
  Args extra_variables;         // The names of further variables to forward.
  std::string fault_token;      // Empty if the job has no fault channel.
};

ChildCommand start_command(const MpiLauncher& mpi_launcher, const RankMap& rank_map,
                           const LaunchEnvironment& environment, const StartOptions& options,
                           const Environment& variables, const Args& command);

}  // namespace lockstep::launcher
