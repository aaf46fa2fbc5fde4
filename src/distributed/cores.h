// The cores of this host, and those that this process may use.
#pragma once

#include "distributed/device_assignment.h"

namespace lockstep::inline distributed {

// This process's affinity mask.
CoreSet own_cores();
// How many hardware threads the host has, whatever the mask.
int online_cores();
// Counts the cores in a mask. The hardware threads of one core count once, as they do for mpirun.
int physical_cores(const CoreSet& cpus);

}  // namespace lockstep::inline distributed
