// The call of mpirun or srun that starts a seating's ranks, as a pure function.
#pragma once

#include <string>

#include "launcher/process.h"
#include "launcher/rank_map.h"

namespace lockstep::launcher {

// What every rank exits with if a signal stopped the run early: EX_TEMPFAIL.
constexpr int kStoppedEarly = 75;

struct MpiLauncher {
  // Open MPI 4 and 5 take one call. Hydra starts MPICH and Intel MPI.
  enum class Kind { OpenMpi, Hydra, Srun };

  Kind kind;
  std::string program;
  Args flags;  // They follow ours.

  // The signal that it passes on, and that makes the ranks snapshot and stop.
  int stop_signal() const;
  // The signal that makes it end the ranks at once.
  int abort_signal() const;
};

struct StartSettings {
  int cores_per_rank = 0;  // 0 leaves the ranks unbound.
  bool crowded = false;    // Whether there are more ranks than cores.
  Args also_forward;       // Names of variables.
};

Command start_command(const MpiLauncher& starter, const RankMap& rank_map,
                      const LaunchEnvironment& around, const StartSettings& settings,
                      const Environment& environment, const Args& command);

}  // namespace lockstep::launcher
