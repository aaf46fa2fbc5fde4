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

Args srun_flags(const RankMap& rank_map, const StartOptions& options, bool in_step) {
  Args nodes;
  int most_slots = 0;
  for (const ClusterHost& host : hosts_in_use(rank_map)) {
    nodes.push_back(host.name);
    most_slots = std::max(most_slots, host.slots);
  }
  // --kill-on-bad-exit would kill ranks on their way out of an early stop, and hide its status.
  Args flags{fmt::format("--ntasks={}", rank_map.slots.size()),
             fmt::format("--nodes={}", nodes.size()),
             fmt::format("--ntasks-per-node={}", most_slots),
             "--nodelist=" + with_commas(nodes),
             "--export=ALL",
             "--kill-on-bad-exit=0",
             "--wait=5"};
  if (const int cores = options.cores_per_rank; cores > 0) {
    extend(flags, {fmt::format("--cpus-per-task={}", cores), "--cpu-bind=cores"});
  } else {
    flags.emplace_back("--cpu-bind=none");
  }
  if (options.oversubscribed) flags.emplace_back("--overcommit");
  if (in_step) flags.emplace_back("--overlap");  // The step of `srun --pty bash` holds the CPUs.
  return flags;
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
  ChildCommand result{{mpi_launcher.program}, rank_variables(rank_map, environment)};
  if (!options.fault_token.empty()) result.variables[kFaultToken] = options.fault_token;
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
      extend(result.arguments, srun_flags(rank_map, options, all.contains("SLURM_STEP_ID")));
      break;
  }
  extend(result.arguments, mpi_launcher.flags);
  extend(result.arguments, shell_wrapped(command));
  return result;
}

}  // namespace lockstep::launcher
