// Looks at this host, its MPI and its scheduler, and turns the launcher's flags into a call.
#pragma once

#include <string>

#include "launcher/mpi_launcher.h"

namespace lockstep::launcher {

struct LaunchOptions {
  SlotRequest request;
  Args command;
  std::string starter;  // The user's choice, if any.
  Args starter_flags;
  std::string own_mpiexec;  // That of the MPI which we were built with.
  int cores_per_rank = -1;  // -1 shares out the cores that we know of.
  Args also_forward;
  bool may_contact_hosts = true;
};

struct Launch {
  RankMap rank_map;
  MpiLauncher starter;
  Command call;
  // Whether the starter could wait for ever for a lost host, and the program reports faults as ours
  // do.
  bool needs_fault_watch = false;
};

Launch prepare_launch(LaunchOptions options);

// Whether the command has that switch of ours, in any spelling.
bool has_switch(const Args& command, const std::string& name);

}  // namespace lockstep::launcher
