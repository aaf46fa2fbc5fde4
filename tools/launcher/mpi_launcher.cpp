#include "launcher/mpi_launcher.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "core/error.h"
#include "distributed/device_assignment.h"
#include "distributed/fault_channel.h"

namespace lockstep::launcher {
namespace {

constexpr const char* kVisibleGpus = "CUDA_VISIBLE_DEVICES";

void extend(Args& arguments, const Args& more) {
  arguments.insert(arguments.end(), more.begin(), more.end());
}

std::string with_commas(const Args& arguments) {
  return fmt::format("{}", fmt::join(arguments, ","));
}

Environment rank_variables(const RankMap& rank_map, const LaunchEnvironment& environment) {
  Args chosen;
  Args local;
  for (const RankSlot& slot : rank_map.slots) {
    chosen.push_back(slot.gpu);
    if (slot.gpu != kAnyGpu && environment.is_local(slot.host)) local.push_back(slot.gpu);
  }
  Environment variables{{"LOCKSTEP_STOP_STATUS", std::to_string(kStoppedEarly)},
                        {kChosenGpus, kAnyGpu}};
  if (std::ranges::count(chosen, std::string(kAnyGpu)) == std::ssize(chosen)) return variables;
  variables[kChosenGpus] = with_commas(chosen);
  variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";  // nvidia-smi's order.
  if (!local.empty()) variables[kVisibleGpus] = with_commas(local);
  return variables;
}

// Never includes CUDA_VISIBLE_DEVICES, which could show another host's ranks GPUs that are hidden
// from them.
Args forwarded_names(const Environment& variables, const Args& extra) {
  constexpr std::array kPrefixes{"NCCL_", "LOCKSTEP_", "CUDA_",  "CUDNN_",     "CUBLAS",
                                 "UCX_",  "FI_",       "OMP_",   "ONEDNN_",    "DNNL_",
                                 "GLOG_", "HDF5_",     "I_MPI_", "MPIR_CVAR_", "PYTHON"};
  Args exact_names{"PATH", "LD_LIBRARY_PATH", "LD_PRELOAD"};
  for (const std::string& name : extra) {
    if (name == kVisibleGpus) fail("--env: each host keeps its own {}. Use --include.", name);
    if (!is_made_of(name, "_") || !variables.contains(name)) {
      fail("--env: there is no variable {}. Export it, and give its name alone.", in_quotes(name));
    }
    exact_names.push_back(name);
  }
  Args names;
  for (const auto& variable : variables) {
    const std::string& name = variable.first;
    const bool is_wanted =
        std::ranges::count(exact_names, name) != 0 ||
        std::ranges::any_of(kPrefixes, [&](const char* start) { return name.starts_with(start); });
    if (is_wanted && name != kVisibleGpus && is_made_of(name, "_")) names.push_back(name);
  }
  return names;
}

std::string slot_list(const std::vector<ClusterHost>& hosts) {
  Args entries;
  for (const ClusterHost& host : hosts)
    entries.push_back(fmt::format("{}:{}", host.name, host.slots));
  return with_commas(entries);
}

Args open_mpi_flags(const RankMap& rank_map, const StartOptions& options, const Args& names,
                    const LaunchEnvironment& environment) {
  std::vector<ClusterHost> hosts = hosts_in_use(rank_map);
  // Open MPI 5 would reach an alias of this host through ssh, and lose CUDA_VISIBLE_DEVICES.
  if (environment.is_local(hosts[0].name) && !environment.allocation) hosts[0].name = "localhost";
  const int cores = options.cores_per_rank;
  std::string mapping = cores > 0 ? fmt::format("slot:PE={}", cores) : "slot";
  // Otherwise mpirun starts no more ranks than the Slurm job has tasks.
  if (environment.allocation) mapping += ":OVERSUBSCRIBE";
  Args flags{"-np",       std::to_string(rank_map.slots.size()),
             "--host",    slot_list(hosts),
             "--map-by",  mapping,
             "--bind-to", cores > 0 ? "core" : "none"};
  if (options.oversubscribed) extend(flags, {"--mca", "mpi_yield_when_idle", "1"});
  for (const std::string& name : names) extend(flags, {"-x", name});
  return flags;
}

Args hydra_flags(const RankMap& rank_map, const StartOptions& options, const Args& names) {
  const int cores = options.cores_per_rank;
  return {"-np",       std::to_string(rank_map.slots.size()),
          "-hosts",    slot_list(hosts_in_use(rank_map)),
          "-bind-to",  cores > 0 ? fmt::format("core:{}", cores) : "none",
          "-genvlist", with_commas(names)};
}

bool is_even(const RankMap& rank_map) {
  const auto [fewest, most] = std::ranges::minmax(hosts_in_use(rank_map), {}, &ClusterHost::slots);
  return fewest.slots == most.slots;
}

// srun has its own way to spread tasks unevenly, unless it is given the node of each.
Args srun_layout(const RankMap& rank_map) {
  Args nodes;
  if (!is_even(rank_map)) {
    for (const RankSlot& slot : rank_map.slots) nodes.push_back(slot.host);
    return {"--distribution=arbitrary", "--nodelist=" + with_commas(nodes)};
  }
  const std::vector<ClusterHost> hosts = hosts_in_use(rank_map);
  for (const ClusterHost& host : hosts) nodes.push_back(host.name);
  return {fmt::format("--nodes={}", nodes.size()),
          fmt::format("--ntasks-per-node={}", hosts[0].slots), "--nodelist=" + with_commas(nodes)};
}

// A step inherits its job's total of --gpus, which a part of the nodes cannot meet. Slurm 22.05
// also holds the step's own total against the nodes that --nodelist leaves out, unless they are
// excluded.
struct PartOfJob {
  int gpus = 0;
  std::string exclusion;  // The flag of srun.
};

// Returns nothing for a step on all nodes, or in a job without such a total.
std::optional<PartOfJob> part_of_job(const std::vector<ClusterHost>& hosts,
                                     const Allocation& allocation) {
  const auto is_used = [&](const std::string& name) {
    return std::ranges::count(hosts, name, &ClusterHost::name) != 0;
  };
  Args others = allocation.job_nodes;
  std::erase_if(others, is_used);
  if (allocation.gpu_total == 0 || others.empty()) return std::nullopt;
  PartOfJob part{.exclusion = "--exclude=" + with_commas(others)};
  for (const SlurmNode& node : allocation.nodes) part.gpus += is_used(node.name) ? node.gpus : 0;
  return part;
}

// Open MPI takes the slots of a Slurm job from these variables, whatever --host says.
Environment slot_variables(const RankMap& rank_map) {
  Args names;
  Args slots;
  for (const ClusterHost& host : hosts_in_use(rank_map)) {
    names.push_back(host.name);
    slots.push_back(std::to_string(host.slots));
  }
  return {{"SLURM_NODELIST", with_commas(names)}, {"SLURM_TASKS_PER_NODE", with_commas(slots)}};
}

// For the srun through which mpirun starts its daemons. Open MPI needs none on this host.
Environment daemon_variables(MpiLauncher::Kind kind, const RankMap& rank_map,
                             const LaunchEnvironment& environment, const Environment& inherited) {
  const bool is_open_mpi = kind == MpiLauncher::Kind::OpenMpi;
  Environment variables;
  if (environment.allocation->must_overlap) variables["SLURM_OVERLAP"] = "1";
  std::vector<ClusterHost> hosts = hosts_in_use(rank_map);
  if (is_open_mpi)
    std::erase_if(hosts, [&](const ClusterHost& host) { return environment.is_local(host.name); });
  const std::optional<PartOfJob> part = part_of_job(hosts, *environment.allocation);
  if (!part || part->gpus == 0) return variables;
  variables["SLURM_GPUS"] = std::to_string(part->gpus);
  const Args flag_lists = is_open_mpi ? Args{"OMPI_MCA_plm_slurm_args", "PRTE_MCA_plm_slurm_args"}
                                      : Args{"HYDRA_LAUNCHER_EXTRA_ARGS"};
  for (const std::string& name : flag_lists)
    variables[name] = (inherited.contains(name) ? inherited.at(name) + " " : "") + part->exclusion;
  return variables;
}

Args srun_flags(const RankMap& rank_map, const StartOptions& options,
                const Allocation& allocation) {
  Args flags{fmt::format("--ntasks={}", rank_map.slots.size())};
  extend(flags, srun_layout(rank_map));
  if (const std::optional<PartOfJob> part = part_of_job(hosts_in_use(rank_map), allocation)) {
    extend(flags, {part->exclusion,
                   part->gpus > 0 ? fmt::format("--gpus={}", part->gpus) : "--gres=none"});
  }
  // --kill-on-bad-exit would kill ranks on their way out of an early stop, and hide its status.
  extend(flags, {"--export=ALL", "--kill-on-bad-exit=0", "--wait=5"});
  if (const int cores = options.cores_per_rank; cores > 0) {
    extend(flags, {fmt::format("--cpus-per-task={}", cores), "--cpu-bind=cores"});
  } else {
    flags.emplace_back("--cpu-bind=none");
  }
  if (options.oversubscribed) flags.emplace_back("--overcommit");
  if (allocation.must_overlap) flags.emplace_back("--overlap");
  return flags;
}

// What describes the step or the job that the launcher runs in, and would mislead srun or the
// ranks.
Args outdated_names(const RankMap& rank_map, const Environment& variables) {
  Args names{"SLURM_PTY_PORT", "PMI_FD", "PMI_RANK", "PMI_SIZE", "PMIX_RANK"};
  if (!is_even(rank_map)) names.emplace_back("SLURM_NTASKS_PER_NODE");
  std::erase_if(names, [&](const std::string& name) { return !variables.contains(name); });
  return names;
}

// mpirun reads ":" as the start of another program, and obeys or rewrites arguments that look like
// its own flags. Quoting the command as one argument of sh protects it. mpirun would still alter a
// double quote at the very end, so a semicolon follows such a quote.
Args shell_wrapped(const Args& command) {
  const std::string line = "exec " + shell_line(command);
  return {"/bin/sh", "-c", line.ends_with('"') ? line + ";" : line};
}

}  // namespace

int MpiLauncher::stop_signal() const { return kind == Kind::Hydra ? SIGTERM : SIGUSR2; }

int MpiLauncher::abort_signal() const { return kind == Kind::Hydra ? SIGKILL : SIGTERM; }

ChildCommand start_command(const MpiLauncher& mpi_launcher, const RankMap& rank_map,
                           const LaunchEnvironment& environment, const StartOptions& options,
                           const Environment& variables, const Args& command) {
  ChildCommand result{{mpi_launcher.program},
                      rank_variables(rank_map, environment),
                      outdated_names(rank_map, variables)};
  if (!options.fault_token.empty()) result.variables[kFaultToken] = options.fault_token;
  if (environment.allocation && mpi_launcher.kind != MpiLauncher::Kind::Srun)
    result.variables.merge(daemon_variables(mpi_launcher.kind, rank_map, environment, variables));
  if (rank_map.by_slurm && mpi_launcher.kind == MpiLauncher::Kind::OpenMpi)
    result.variables.merge(slot_variables(rank_map));
  if (environment.allocation) replace_tasks_per_gpu(result, *environment.allocation, variables);
  Environment all = variables;
  all.insert(result.variables.begin(), result.variables.end());
  const Args names = forwarded_names(all, options.extra_variables);
  switch (mpi_launcher.kind) {
    case MpiLauncher::Kind::OpenMpi:
      extend(result.arguments, open_mpi_flags(rank_map, options, names, environment));
      break;
    case MpiLauncher::Kind::Hydra:
      extend(result.arguments, hydra_flags(rank_map, options, names));
      break;
    case MpiLauncher::Kind::Srun:
      extend(result.arguments, srun_flags(rank_map, options, environment.allocation.value()));
      break;
  }
  extend(result.arguments, mpi_launcher.flags);
  extend(result.arguments, shell_wrapped(command));
  return result;
}

}  // namespace lockstep::launcher
