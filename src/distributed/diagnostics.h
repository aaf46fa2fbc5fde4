// What `trainer doctor` finds out about a host and a job.
#pragma once

#include <string>
#include <vector>

#include "device/gpu_backend.h"
#include "distributed/context.h"

namespace lockstep::inline distributed {

// Lines of a report. One that starts with "PROBLEM: " goes on with the remedy.
using Diagnostics = std::vector<std::string>;

Diagnostics check_shared_memory(Index free_bytes);
// Checks the shared memory, the libraries and the GPUs.
Diagnostics check_host();

struct AllReduceSpeed {
  double seconds_for_one_float;
  double bytes_per_second;  // The size of a large array, over the time that it takes.
};

// Sums one number on both channels, since libraries connect only then. Throws Error, which names
// the hosts, if that fails.
void test_collectives(Device& device, ProcessGroup& group);

// Sums known values on both channels of several ranks. Throws Error if a sum is wrong.
AllReduceSpeed check_all_reduce(const Context& context);

}  // namespace lockstep::inline distributed
