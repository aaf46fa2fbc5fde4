// Looks at this host, its MPI and its scheduler, and turns the launcher's flags into the command
// that starts the ranks.
#pragma once

#include <string>

#include "launcher/gpu_claims.h"
#include "launcher/mpi_launcher.h"

namespace lockstep::launcher {

struct LaunchOptions {
  SlotRequest request;
  Args command;
  std::string mpi_launcher;  // The user's --starter, if any.
  Args mpi_launcher_flags;
  std::string build_mpiexec;  // The mpiexec of the MPI that Lockstep was built with.
  int cores_per_rank = -1;    // -1 divides the available cores among the ranks.
  Args extra_variables;
  bool may_contact_hosts = true;
  bool wants_fault_message = false;  // Whether the caller needs the text of the job's fault.
};

struct Launch {
  RankMap rank_map;
  MpiLauncher mpi_launcher;
  ChildCommand mpi_command;
  // Whether the MPI launcher could wait for ever for a lost host, even after a rank has failed.
  bool may_hang_after_fault = false;
  std::string fault_token;  // Empty if the job has no fault channel.
  GpuClaims claims;
};

Launch prepare_launch(LaunchOptions options);

// Whether the command turns on the boolean flag `name`, in any spelling that gflags accepts.
bool has_switch(const Args& command, const std::string& name);

}  // namespace lockstep::launcher
