// What `trainer doctor` finds out about a host and a job.
#pragma once

#include <string>
#include <vector>

#include "cluster/rank.h"
#include "device/gpu_backend.h"

namespace lockstep {

// Lines of a report. One that starts with "PROBLEM: " goes on with the remedy.
using Findings = std::vector<std::string>;

Findings check_shared_memory(Index free_bytes);
// That, the libraries and the GPUs.
Findings check_host();

struct AllReduceSpeed {
  double seconds_for_one_float;
  double bytes_per_second;  // The size of a large array, over the time that it takes.
};

// Sums one number on both channels, since libraries connect only then. Throws Error, which names
// the hosts, if that fails.
void test_collectives(const Rank& rank);

// Sums known values on both channels of several ranks. Throws Error if a sum is wrong.
AllReduceSpeed check_all_reduce(const Rank& rank);

}  // namespace lockstep
