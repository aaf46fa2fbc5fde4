// Where the launcher puts each rank, given the request and what the hosts have.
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
  std::vector<ClusterHost> hostfile;
  std::string include;
  std::string exclude;
  int ranks = 0;  // 0 fills every slot.
  int idle_gpus = 0;
  bool on_cpu = false;
};

struct LaunchEnvironment {
  Args own_names;  // This host's names, "localhost" among them.
  std::optional<Allocation> allocation;
  // Queries a host's GPUs. Returns nothing for a host that must not be contacted.
  std::function<std::optional<GpuInventory>(const ClusterHost&)> inventory;
  // Claims the first `count` of a host's GPUs that no other launcher has, and returns their UUIDs.
  std::function<Args(const ClusterHost&, const Args& uuids, int count)> claim;

  bool is_local(const std::string& name) const;
};

struct RankSlot {
  std::string host;
  std::string gpu;     // Its entry in kChosenGpus.
  std::string device;  // The device, as the launcher prints it.
};

struct RankMap {
  std::vector<RankSlot> slots;  // By rank. The slots of one host are adjacent.
  bool by_slurm = false;        // Whether the hosts are the allocation's, and Slurm picks the GPUs.
  Args warnings;
};

// Throws Error for a request that cannot be met.
RankMap map_ranks(const SlotRequest& request, const LaunchEnvironment& environment);

// The hosts in order, each with its number of ranks as `slots`.
std::vector<ClusterHost> hosts_in_use(const RankMap& rank_map);

Args rank_map_table(const RankMap& rank_map);

}  // namespace lockstep::launcher
