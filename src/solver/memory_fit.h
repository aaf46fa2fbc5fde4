// Chooses how a run is sharded, so that it fits the memory of its ranks.
#pragma once

#include "net/memory_budget.h"
#include "solver/config.h"

namespace lockstep::inline solver {

// All ranks throw it together, if the plan passes any rank's memory.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

// The solver's own, or else all that the run can take, from the fastest to the smallest.
std::vector<Sharding> shardings_to_try(const SolverConfig& config, const Net& net);

// Shards the nets, which are only planned, as the solver says, or else in the first way that fits.
// The training net comes first. `beside_nets` is asked again for each sharding. All ranks call this
// together.
MemoryBudget fit_memory(const SolverConfig& config, const Context& context,
                        const std::vector<Net*>& nets, const ProgramKey& key,
                        const std::function<SolverMemory()>& beside_nets);

// For the log: the sharding that fit_memory has chosen, and the memory.
std::vector<std::string> plan_lines(const SolverConfig& config, const MemoryBudget& budget,
                                    const Net& net);

// Those lines for a run on this many devices, which need not exist. Without `gpu_bytes` they are
// CPUs like this one. It reads no weights.
std::vector<std::string> plan_run(const SolverConfig& config, int ranks,
                                  std::optional<Index> gpu_bytes);

}  // namespace lockstep::inline solver
