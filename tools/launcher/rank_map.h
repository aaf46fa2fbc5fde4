// Where the launcher puts each rank, as a pure function of the request and of what hosts have.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/gpu_inventory.h"
#include "launcher/hosts.h"
#include "launcher/slurm.h"

namespace lockstep::launcher {

struct SlotRequest {
  std::vector<Host> hostfile;
  std::string include;
  std::string exclude;
  int ranks = 0;  // 0 fills every slot.
  int idle_gpus = 0;
  bool on_cpu = false;
};

struct LaunchEnvironment {
  Args own_names;  // Of this host, "localhost" among them.
  std::optional<Allocation> allocation;
  // Gives nothing for a host that is not to be asked.
  std::function<std::optional<GpuInventory>(const Host&)> inventory;

  bool is_here(const std::string& name) const;
};

struct Slot {
  std::string host;
  std::string gpu;     // Its entry in kChosenGpus.
  std::string device;  // For people.
};

struct RankMap {
  std::vector<Slot> slots;  // By rank. Those of a host are together.
  bool by_slurm = false;    // Whether the hosts are the allocation's, and Slurm picks the GPUs.
  Args warnings;
};

// Throws Error for a request that cannot be met.
RankMap map_ranks(const SlotRequest& request, const LaunchEnvironment& around);

// The hosts in order, each with its number of ranks as `slots`.
std::vector<Host> hosts_in_use(const RankMap& rank_map);

Args rank_map_table(const RankMap& rank_map);

}  // namespace lockstep::launcher
