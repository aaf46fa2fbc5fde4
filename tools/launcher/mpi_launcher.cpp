#include "launcher/mpi_launcher.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "core/error.h"
#include "distributed/device_assignment.h"

namespace lockstep::launcher {
namespace {

constexpr const char* kVisibleGpus = "CUDA_VISIBLE_DEVICES";

void extend(Args& words, const Args& more) { words.insert(words.end(), more.begin(), more.end()); }

std::string with_commas(const Args& words) { return fmt::format("{}", fmt::join(words, ",")); }

Environment rank_settings(const RankMap& rank_map, const LaunchEnvironment& around) {
  Args chosen;
  Args here;
  for (const Slot& slot : rank_map.slots) {
    chosen.push_back(slot.gpu);
    if (slot.gpu != kAnyGpu && around.is_here(slot.host)) here.push_back(slot.gpu);
  }
  Environment settings{{"LOCKSTEP_STOP_STATUS", std::to_string(kStoppedEarly)},
                       {kChosenGpus, kAnyGpu}};
  if (std::ranges::count(chosen, std::string(kAnyGpu)) == std::ssize(chosen)) return settings;
  settings[kChosenGpus] = with_commas(chosen);
  settings["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";  // That of nvidia-smi.
  if (!here.empty()) settings[kVisibleGpus] = with_commas(here);
  return settings;
}

// This host's list of visible GPUs never travels: on another it could widen that host's own.
Args forwarded_names(const Environment& environment, const Args& also) {
  constexpr std::array kPrefixes{"NCCL_", "LOCKSTEP_", "CUDA_",  "CUDNN_",     "CUBLAS",
                                 "UCX_",  "FI_",       "OMP_",   "ONEDNN_",    "DNNL_",
                                 "GLOG_", "HDF5_",     "I_MPI_", "MPIR_CVAR_", "PYTHON"};
  Args whole{"PATH", "LD_LIBRARY_PATH", "LD_PRELOAD"};
  for (const std::string& name : also) {
    if (name == kVisibleGpus) fail("--env: each host keeps its own {}. Use --include.", name);
    if (!is_made_of(name, "_") || !environment.contains(name)) {
      fail("--env: there is no variable {}. Export it, and give its name alone.", in_quotes(name));
    }
    whole.push_back(name);
  }
  Args names;
  for (const auto& variable : environment) {
    const std::string& name = variable.first;
    const bool is_wanted =
        std::ranges::count(whole, name) != 0 ||
        std::ranges::any_of(kPrefixes, [&](const char* start) { return name.starts_with(start); });
    if (is_wanted && name != kVisibleGpus && is_made_of(name, "_")) names.push_back(name);
  }
  return names;
}

std::string slot_list(const std::vector<Host>& hosts) {
  Args entries;
  for (const Host& host : hosts) entries.push_back(fmt::format("{}:{}", host.name, host.slots));
  return with_commas(entries);
}

Args open_mpi_flags(const RankMap& rank_map, const StartSettings& settings, const Args& names,
                    const LaunchEnvironment& around) {
  std::vector<Host> hosts = hosts_in_use(rank_map);
  // Version 5 would reach an alias of this host through ssh, and so lose our visible set.
  if (around.is_here(hosts[0].name) && !around.allocation) hosts[0].name = "localhost";
  const int cores = settings.cores_per_rank;
  std::string mapping = cores > 0 ? fmt::format("slot:PE={}", cores) : "slot";
  if (around.allocation) mapping += ":OVERSUBSCRIBE";  // Or else the job's tasks are its limit.
  Args flags{"-np",       std::to_string(rank_map.slots.size()),
             "--host",    slot_list(hosts),
             "--map-by",  mapping,
             "--bind-to", cores > 0 ? "core" : "none"};
  if (settings.crowded) extend(flags, {"--mca", "mpi_yield_when_idle", "1"});
  for (const std::string& name : names) extend(flags, {"-x", name});
  return flags;
}

Args hydra_flags(const RankMap& rank_map, const StartSettings& settings, const Args& names) {
  const int cores = settings.cores_per_rank;
  return {"-np",       std::to_string(rank_map.slots.size()),
          "-hosts",    slot_list(hosts_in_use(rank_map)),
          "-bind-to",  cores > 0 ? fmt::format("core:{}", cores) : "none",
          "-genvlist", with_commas(names)};
}

Args srun_flags(const RankMap& rank_map, const StartSettings& settings, bool in_step) {
  Args nodes;
  int most = 0;
  for (const Host& host : hosts_in_use(rank_map)) {
    nodes.push_back(host.name);
    most = std::max(most, host.slots);
  }
  // --kill-on-bad-exit would kill ranks on their way out of an early stop, and hide its status.
  Args flags{fmt::format("--ntasks={}", rank_map.slots.size()),
             fmt::format("--nodes={}", nodes.size()),
             fmt::format("--ntasks-per-node={}", most),
             "--nodelist=" + with_commas(nodes),
             "--export=ALL",
             "--kill-on-bad-exit=0",
             "--wait=5"};
  if (const int cores = settings.cores_per_rank; cores > 0) {
    extend(flags, {fmt::format("--cpus-per-task={}", cores), "--cpu-bind=cores"});
  } else {
    flags.emplace_back("--cpu-bind=none");
  }
  if (settings.crowded) flags.emplace_back("--overcommit");
  if (in_step) flags.emplace_back("--overlap");  // The step of `srun --pty bash` holds the CPUs.
  return flags;
}

// mpirun takes ":" for the start of another program, and obeys or rewrites words that look like its
// own flags. As one word for sh, they are out of its reach, but for a double quote at the end.
Args shell_wrapped(const Args& command) {
  const std::string line = "exec " + shell_line(command);
  return {"/bin/sh", "-c", line.ends_with('"') ? line + ";" : line};
}

}  // namespace

int MpiLauncher::stop_signal() const { return kind == Kind::Hydra ? SIGTERM : SIGUSR2; }

int MpiLauncher::abort_signal() const { return kind == Kind::Hydra ? SIGKILL : SIGTERM; }

Command start_command(const MpiLauncher& starter, const RankMap& rank_map,
                      const LaunchEnvironment& around, const StartSettings& settings,
                      const Environment& environment, const Args& command) {
  Command call{{starter.program}, rank_settings(rank_map, around)};
  Environment all = environment;
  all.insert(call.settings.begin(), call.settings.end());
  const Args names = forwarded_names(all, settings.also_forward);
  switch (starter.kind) {
    case MpiLauncher::Kind::OpenMpi:
      extend(call.words, open_mpi_flags(rank_map, settings, names, around));
      break;
    case MpiLauncher::Kind::Hydra:
      extend(call.words, hydra_flags(rank_map, settings, names));
      break;
    case MpiLauncher::Kind::Srun:
      extend(call.words, srun_flags(rank_map, settings, all.contains("SLURM_STEP_ID")));
      break;
  }
  extend(call.words, starter.flags);
  extend(call.words, shell_wrapped(command));
  return call;
}

}  // namespace lockstep::launcher
