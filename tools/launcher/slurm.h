// What Slurm's variables say about the part of a job that the launcher may use.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/shell.h"
#include "launcher/process.h"

namespace lockstep::launcher {

struct SlurmNode {
  std::string name;
  int tasks = 0;  // 0 if the job asked for no number of tasks.
  int cpus = 0;
  int gpus = 0;  // 0 if there are none, or Slurm does not say.
};

// The nodes of the step that the launcher runs in, or else those of its job.
struct Allocation {
  std::vector<SlurmNode> nodes;
  int cpus_per_task = 0;
  Args job_nodes;
  int gpu_total = 0;  // The job's total of GPUs. 0 if it asked for some on each node, or for none.
  bool gpus_are_estimated = false;  // Whether only a step on each node can tell their numbers.
  int withheld_gpus = 0;      // How many more the launcher has on its node than a step gets there.
  bool must_overlap = false;  // Whether the launcher's own step holds CPUs that the ranks need.
  // Whether the launcher is the one task of a step that is not known to have the whole job.
  bool is_partial_step = false;
};

// Divides `total` in proportion to `weights`, but first gives 1 to each, as far as that goes. If
// the total is at most the sum of the weights, no part exceeds its weight.
std::vector<int> apportion(int total, const std::vector<int>& weights);

// Expands a list such as "gpu[08-10,12],login" into host names.
Args expand_node_list(std::string_view list);

// Throws Error in a job of several components, of which an Allocation would describe only one.
void refuse_heterogeneous_job(const Environment& variables);

// Returns nothing outside a Slurm job.
std::optional<Allocation> slurm_allocation(const Environment& variables);

// srun refuses --ntasks-per-node in a job of --ntasks-per-gpu. This makes the steps of `command`
// ask for the same GPUs as a total, unless the command has a total of its own.
void replace_tasks_per_gpu(ChildCommand& command, const Allocation& allocation,
                           const Environment& variables);

// A script for sh that prints how many GPUs a step has on the node that runs it.
extern const char* const kGpuCountScript;

// Replaces the estimates with the output of kGpuCountScript from the nodes.
void set_gpu_counts(Allocation& allocation, std::string_view output, const Environment& variables);

}  // namespace lockstep::launcher
