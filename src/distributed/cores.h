// The cores of this host, and those that this process may use.
#pragma once

#include <filesystem>

#include "distributed/device_assignment.h"
#include "distributed/process_group.h"

namespace lockstep::inline distributed {

// This process's affinity mask.
CoreSet own_cores();
// How many hardware threads the host has, whatever the mask.
int online_cores();
// Counts the cores in a mask. The hardware threads of one core count once, as they do for mpirun.
int physical_cores(const CoreSet& cpus);

// How many threads this rank's CPU quotas allow, when each is divided among the ranks of the host
// that are in its cgroup. All ranks call this together. `root` is the folder that holds proc and
// sys.
int threads_within_shared_quotas(ProcessGroup& world, const std::filesystem::path& root = "/");

}  // namespace lockstep::inline distributed
