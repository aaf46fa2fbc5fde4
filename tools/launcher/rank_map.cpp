#include "launcher/rank_map.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "distributed/device_assignment.h"

namespace lockstep::launcher {
namespace {

// A host that takes part, and the GPUs that --include or --exclude names on it.
struct HostResources {
  ClusterHost host;
  std::set<int> named;
};

std::vector<HostResources> selected_hosts(const std::vector<ClusterHost>& hosts,
                                          const SlotRequest& request,
                                          const LaunchEnvironment& environment) {
  const bool includes = !request.include.empty();
  std::map<std::string, std::set<int>> named;
  at(includes ? "--include" : "--exclude", [&] {
    for (const auto& [name, gpus] : parse_selection(includes ? request.include : request.exclude)) {
      const auto host = std::ranges::find_if(hosts, [&, &wanted = name](const ClusterHost& other) {
        return other.name == wanted ||
               (environment.is_local(other.name) && environment.is_local(wanted));
      });
      if (host == hosts.end()) {
        Args known;
        for (const ClusterHost& other : hosts) known.push_back(other.name);
        fail("there is no host {}.{} Hosts come from --hostfile or Slurm, or else it is localhost.",
             name, suggestion(name, known));
      }
      named[host->name].insert(gpus.begin(), gpus.end());
    }
  });
  std::vector<HostResources> selected;
  for (const ClusterHost& host : hosts) {
    const bool is_named = named.contains(host.name);
    const std::set<int>& gpus = named[host.name];
    if (is_named == includes || !gpus.empty()) selected.push_back({host, gpus});
  }
  if (selected.empty()) fail("--exclude leaves no host. Exclude fewer.");
  return selected;
}

std::vector<RankSlot> unassigned_slots(const ClusterHost& host, int count, bool on_cpu) {
  std::vector<RankSlot> slots;
  for (int i = 0; i < count; ++i) {
    slots.push_back(
        {host.name, kAnyGpu, on_cpu ? "CPU" : fmt::format("visible GPU {}, or else the CPU", i)});
  }
  return slots;
}

// For a host whose GPUs are unknown: assumes one GPU for each slot, numbered from 0. The ranks
// check those numbers when they start.
std::vector<RankSlot> unverified_slots(const HostResources& resources, const SlotRequest& request) {
  const ClusterHost& host = resources.host;
  if (host.slots > 0 && *resources.named.rbegin() >= host.slots) {
    fail("{} has slots={}, so its GPUs are 0 to {}. Name those, or give it more slots.", host.name,
         host.slots, host.slots - 1);
  }
  std::set<int> numbers = resources.named;
  if (request.include.empty()) {
    numbers.clear();
    for (int i = 0; i < host.slots; ++i) {
      if (!resources.named.contains(i)) numbers.insert(i);
    }
  }
  std::vector<RankSlot> slots;
  for (const int number : numbers) {
    slots.push_back(request.on_cpu ? RankSlot{host.name, kAnyGpu, "CPU"}
                                   : RankSlot{host.name, std::to_string(number),
                                              fmt::format("physical GPU {}", number)});
  }
  return slots;
}

std::vector<HostGpu> selected_gpus(const HostResources& resources, const GpuInventory& inventory,
                                   bool includes) {
  const ClusterHost& host = resources.host;
  for (const int number : resources.named) {
    if (std::ranges::count(inventory.visible, number, &HostGpu::physical) != 0) continue;
    fail(
        "physical GPU {} is not visible: {} {}. --include and --exclude take the physical numbers "
        "of visible GPUs.",
        number, host.name, describe_visible(inventory));
  }
  std::vector<HostGpu> gpus = inventory.visible;
  const auto is_named = [&](const HostGpu& gpu) { return resources.named.contains(gpu.physical); };
  if (includes && !resources.named.empty()) {
    std::erase_if(gpus, std::not_fn(is_named));
    if (host.slots == 0 || std::ssize(gpus) <= host.slots) return gpus;
    fail("{} has slots={}, but --include names {} on it. Name fewer, or give it more slots.",
         host.name, host.slots, counted(std::ssize(gpus), "GPU"));
  }
  if (host.slots > std::ssize(gpus)) {
    fail("{} has slots={}, but {}. Lower its slots or, for CPU ranks, give the program --cpu.",
         host.name, host.slots, describe_visible(inventory));
  }
  if (host.slots > 0) gpus.resize(host.slots);
  std::erase_if(gpus, is_named);
  return gpus;
}

Args uuids_of(const std::vector<HostGpu>& gpus) {
  Args uuids;
  for (const HostGpu& gpu : gpus) {
    if (!gpu.uuid.empty()) uuids.push_back(gpu.uuid);
  }
  return uuids;
}

// Claims up to `count` idle GPUs, and returns them. Describes in `busy` each one that it skips.
std::vector<HostGpu> claim_idle_gpus(const ClusterHost& host, const GpuInventory& inventory,
                                     std::vector<HostGpu> gpus, int count,
                                     const LaunchEnvironment& environment, Args& busy) {
  const auto skips = [&](const HostGpu& gpu, const std::string& reason) {
    if (reason.empty()) return false;
    busy.push_back(fmt::format("{}, {} {}", host.name, describe_gpu(inventory, gpu), reason));
    return true;
  };
  for (const std::string& complaint : inventory.complaints)
    busy.push_back(fmt::format("{}: {}", host.name, complaint));
  std::erase_if(gpus, [&](const HostGpu& gpu) { return skips(gpu, gpu.load); });
  if (gpus.empty()) return {};
  const Args claimed = environment.claim(host, uuids_of(gpus), count);
  std::erase_if(gpus, [&](const HostGpu& gpu) {
    return skips(gpu,
                 std::ranges::count(claimed, gpu.uuid) ? "" : "is claimed by another launcher");
  });
  return gpus;
}

// `placed` is the number of slots on the earlier hosts. `busy` gets the GPUs that --free skips.
std::vector<RankSlot> slots_of_host(const HostResources& resources, const SlotRequest& request,
                                    const LaunchEnvironment& environment, int placed, Args& busy) {
  const ClusterHost& host = resources.host;
  const std::optional<GpuInventory> inventory =
      request.on_cpu ? std::nullopt : environment.inventory(host);
  if (request.idle_gpus > 0 && !inventory) {
    fail("--free has to ask {}, and --dry_run contacts no host. Leave one of them out.", host.name);
  }
  if (request.idle_gpus > 0 && !inventory->problem.empty()) {
    fail("--free cannot tell the idle GPUs of {}, since {}. Name GPUs with --include instead.",
         host.name, inventory->problem);
  }
  if (!resources.named.empty() && !(inventory && inventory->is_known()))
    return unverified_slots(resources, request);
  if (!inventory ||
      (inventory->visible.empty() && resources.named.empty() && request.idle_gpus == 0)) {
    if (host.slots == 0 && request.ranks == 0) {
      fail("{}. To start ranks on the CPU, give their number as --np.",
           inventory ? host.name + " " + describe_visible(*inventory) : "the program has --cpu");
    }
    return unassigned_slots(host, host.slots > 0 ? host.slots : std::min(request.ranks, kMaxSlots),
                            request.on_cpu || inventory);
  }
  std::vector<HostGpu> gpus = selected_gpus(resources, *inventory, !request.include.empty());
  if (request.idle_gpus > 0) {
    gpus = claim_idle_gpus(host, *inventory, gpus, request.idle_gpus - placed, environment, busy);
  } else {
    // A user may name a GPU that another job has. The claims only keep --free away.
    std::vector<HostGpu> used = gpus;
    if (request.ranks > 0 && request.ranks < std::ssize(used)) used.resize(request.ranks);
    environment.claim(host, uuids_of(used), kMaxSlots);
  }
  std::vector<RankSlot> slots;
  for (const HostGpu& gpu : gpus)
    slots.push_back({host.name, gpu.id, describe_gpu(*inventory, gpu)});
  return slots;
}

RankMap map_to_hosts(const std::vector<HostResources>& selected, const SlotRequest& request,
                     const LaunchEnvironment& environment) {
  RankMap rank_map;
  Args busy;
  for (const HostResources& resources : selected) {
    const int placed = static_cast<int>(rank_map.slots.size());
    if (request.idle_gpus > 0 && placed == request.idle_gpus) break;
    const std::vector<RankSlot> more = slots_of_host(resources, request, environment, placed, busy);
    rank_map.slots.insert(rank_map.slots.end(), more.begin(), more.end());
  }
  const Index available = std::ssize(rank_map.slots);
  if (available < request.idle_gpus) {
    fail("--free asks for {}, but finds {}. Wait, or ask for fewer.{}{}",
         counted(request.idle_gpus, "idle GPU"), available, busy.empty() ? "" : "\n    ",
         fmt::join(busy, "\n    "));
  }
  if (available == 0) fail("--exclude leaves no GPU. Exclude fewer, or name some with --include.");
  if (available < request.ranks) {
    fail(
        "--np is {}, but there is room for {}. Lower it or add slots; for CPU ranks on a host with "
        "GPUs, give the program --cpu.\n{}",
        request.ranks, available, fmt::join(rank_map_table(rank_map), "\n"));
  }
  if (const int wanted = std::max(request.ranks, request.idle_gpus)) rank_map.slots.resize(wanted);
  return rank_map;
}

// Keeps Slurm's layout of the tasks if each then has a GPU. Otherwise the ranks follow the GPUs.
std::vector<int> ranks_by_node(const std::vector<SlurmNode>& nodes, int asked_ranks) {
  std::vector<int> counts;
  std::vector<int> room;
  for (const SlurmNode& node : nodes) {
    counts.push_back(node.tasks > 0 ? node.tasks : std::max(node.gpus, 1));
    room.push_back(node.gpus > 0 ? node.gpus : kMaxSlots);
  }
  if (asked_ranks == 0 && std::ranges::equal(counts, room, std::less_equal())) return counts;
  const int ranks = asked_ranks > 0 ? asked_ranks : std::reduce(counts.begin(), counts.end());
  if (ranks <= std::reduce(room.begin(), room.end())) return apportion(ranks, room);

  const int even_share = (ranks - 1) / static_cast<int>(nodes.size()) + 1;
  if (asked_ranks > 0) counts.assign(nodes.size(), even_share);
  const auto full = std::ranges::mismatch(counts, room, std::less_equal()).in1 - counts.begin();
  fail("{} would have {}, but the job has {} there. Ask for one task a GPU, or lower --np.",
       nodes[full].name, counted(counts[full], "rank"), counted(nodes[full].gpus, "GPU"));
}

RankMap map_to_allocation(const std::vector<HostResources>& selected, const SlotRequest& request,
                          const Allocation& allocation) {
  std::vector<SlurmNode> nodes;
  for (const HostResources& resources : selected) {
    nodes.push_back(*std::ranges::find(allocation.nodes, resources.host.name, &SlurmNode::name));
    if (request.on_cpu) nodes.back().gpus = 0;
  }
  const std::vector<int> counts = ranks_by_node(nodes, request.ranks);
  RankMap rank_map{.by_slurm = true};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const SlurmNode& node = nodes[i];
    if (counts[i] < node.gpus && rank_map.warnings.empty()) {
      rank_map.warnings.push_back(fmt::format(
          "{} has {} but {}. To use them all, ask Slurm for --ntasks-per-node={}, or for no tasks.",
          node.name, counted(node.gpus, "GPU"), counted(counts[i], "rank"), node.gpus));
    }
    const std::vector<RankSlot> more = unassigned_slots({node.name}, counts[i], request.on_cpu);
    rank_map.slots.insert(rank_map.slots.end(), more.begin(), more.end());
  }
  return rank_map;
}

// Open MPI 4 gives this host the first ranks, whatever order it is given.
std::vector<ClusterHost> this_host_first(std::vector<ClusterHost> hosts,
                                         const LaunchEnvironment& environment) {
  if (hosts.empty()) return {{"localhost"}};
  const auto is_local = [&](const ClusterHost& host) { return environment.is_local(host.name); };
  if (std::stable_partition(hosts.begin(), hosts.end(), is_local) - hosts.begin() > 1) {
    fail("{} and {} are both this host. Keep one of them in the hostfile.", hosts[0].name,
         hosts[1].name);
  }
  return hosts;
}

void check_slot_request(const SlotRequest& request) {
  if (!request.include.empty() && !request.exclude.empty())
    fail("give --include or --exclude, not both.");
  if (request.idle_gpus > 0 && request.ranks > 0 && request.ranks != request.idle_gpus)
    fail("--free starts a rank on each GPU that it picks. Leave --np out.");
  if (request.idle_gpus > 0 && request.on_cpu)
    fail("--free picks GPUs, but the program has --cpu. Leave one of them out.");
}

}  // namespace

bool LaunchEnvironment::is_local(const std::string& name) const {
  return std::ranges::count(own_names, name) != 0;
}

RankMap map_ranks(const SlotRequest& request, const LaunchEnvironment& environment) {
  check_slot_request(request);
  if (!request.hostfile.empty() || !environment.allocation) {
    const std::vector<ClusterHost> hosts = this_host_first(request.hostfile, environment);
    return map_to_hosts(selected_hosts(hosts, request, environment), request, environment);
  }
  std::vector<ClusterHost> nodes;
  for (const SlurmNode& node : environment.allocation->nodes) nodes.push_back({node.name});
  std::vector<HostResources> selected = selected_hosts(nodes, request, environment);
  const bool names_gpus =
      std::ranges::any_of(selected, [](auto& one) { return !one.named.empty(); });
  if (!names_gpus && request.idle_gpus == 0) {
    return map_to_allocation(selected, request, *environment.allocation);
  }
  // The job's GPUs are known only on this host, and only from CUDA_VISIBLE_DEVICES.
  const ClusterHost& host = selected[0].host;
  if (selected.size() > 1 || !environment.is_local(host.name) ||
      !environment.inventory(host).value().variable) {
    fail(
        "Slurm picks this job's GPUs. Ask it for them with --gres, leave --free out, and give "
        "--include or --exclude whole nodes.");
  }
  return map_to_hosts(selected, request, environment);
}

std::vector<ClusterHost> hosts_in_use(const RankMap& rank_map) {
  std::vector<ClusterHost> hosts;
  for (const RankSlot& slot : rank_map.slots) {
    if (hosts.empty() || hosts.back().name != slot.host) {
      hosts.push_back({slot.host});
    }
    ++hosts.back().slots;
  }
  return hosts;
}

Args rank_map_table(const RankMap& rank_map) {
  Args lines;
  for (const RankSlot& slot : rank_map.slots) {
    lines.push_back(fmt::format("    Rank {}: {}, {}", lines.size(), slot.host, slot.device));
  }
  return lines;
}

}  // namespace lockstep::launcher
