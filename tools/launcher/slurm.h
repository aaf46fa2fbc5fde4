// What Slurm's variables say about a job's allocation.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/shell.h"

namespace lockstep::launcher {

struct SlurmNode {
  std::string name;
  int tasks = 0;  // 0 if the job asked for no number of tasks.
  int cpus = 0;
};

struct Allocation {
  std::vector<SlurmNode> nodes;
  int gpus_per_node = 0;  // 0 if there are none, or Slurm does not say.
  int cpus_per_task = 0;
};

// Expands a list such as "gpu[08-10,12],login" into host names.
Args expand_node_list(std::string_view list);

// Returns nothing outside a Slurm job.
std::optional<Allocation> slurm_allocation(const Environment& variables);

}  // namespace lockstep::launcher
