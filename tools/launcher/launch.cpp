#include "launcher/launch.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "core/text.h"
#include "distributed/device_assignment.h"
#include "distributed/fault_channel.h"
#include "distributed/launched_task.h"
#include "distributed/mpi_library.h"
#include "launcher/this_host.h"

namespace lockstep::launcher {
namespace {

constexpr std::chrono::seconds kQueryTimeout{60};

bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool built_with_open_mpi() { return mentions(mpi_library().version, "Open MPI"); }

std::filesystem::path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

MpiLauncher find_mpirun(const LaunchOptions& options) {
  namespace fs = std::filesystem;
  Args candidates{options.mpi_launcher};
  if (options.mpi_launcher.empty() || options.mpi_launcher == "mpirun") {
    fs::path own = options.build_mpiexec;
    if (built_with_open_mpi() && own.filename() == "mpiexec") own.replace_filename("mpirun");
    candidates = {own_program().replace_filename("mpirun"), own, "mpirun"};
  }
  for (const std::string& candidate : candidates) {
    const std::optional<std::string> program = find_program(candidate);
    if (!program) continue;
    const std::string version = capture({{*program, "--version"}}, kQueryTimeout).output;
    if (mentions(version, "Open MPI") || mentions(version, "OpenRTE")) {
      return {MpiLauncher::Kind::OpenMpi, *program, options.mpi_launcher_flags};
    }
    if (mentions(version, "HYDRA") || mentions(version, "Intel")) {
      return {MpiLauncher::Kind::Hydra, *program, options.mpi_launcher_flags};
    }
    fail("{} is neither Open MPI's nor MPICH's: its --version is {}. Name another as --starter.",
         *program, in_quotes(version));
  }
  fail("there is no program {}. Load MPI's module, or give its path as --starter.",
       in_quotes(candidates.back()));
}

// srun also sets SLURM_MPI_TYPE itself, to the plugin of the step that the launcher runs in.
bool user_chose_mpi_plugin() {
  const char* value = std::getenv("SLURM_MPI_TYPE");
  const std::string plugin = value != nullptr ? value : "none";
  return plugin != "none" && (plugin != "pmi2" || std::getenv("SLURM_STEP_ID") == nullptr);
}

// By default, takes srun within a Slurm job if srun has the plugin for our MPI, and else mpirun.
// In a partial step, only mpirun keeps the ranks on that step's CPUs and GPUs.
MpiLauncher choose_mpi_launcher(const LaunchOptions& options, const RankMap& rank_map,
                                const LaunchEnvironment& environment) {
  const bool by_slurm = rank_map.by_slurm;
  const bool wants_srun = std::filesystem::path(options.mpi_launcher).filename() == "srun";
  const bool prefers_srun =
      by_slurm && options.mpi_launcher.empty() && !environment.allocation->is_partial_step;
  if (!wants_srun && !prefers_srun) return find_mpirun(options);
  if (!by_slurm) {
    fail("srun takes its hosts and GPUs from a Slurm job. Use sbatch, or --starter mpirun.");
  }
  const std::optional<std::string> srun = find_program(wants_srun ? options.mpi_launcher : "srun");
  MpiLauncher mpi_launcher{MpiLauncher::Kind::Srun, srun.value_or("srun"),
                           options.mpi_launcher_flags};
  if (!srun && options.may_contact_hosts) {
    fail("there is no srun. Put Slurm's programs on the PATH, or pass --starter mpirun.");
  }
  if (user_chose_mpi_plugin()) return mpi_launcher;
  const std::string plugin = built_with_open_mpi() ? "pmix" : "pmi2";
  // A dry run does not ask srun, which looks for its configuration on the network if it has no
  // file.
  if (!wants_srun && options.may_contact_hosts &&
      !mentions(capture({{*srun, "--mpi=list"}}, kQueryTimeout).output, plugin)) {
    return find_mpirun(options);
  }
  mpi_launcher.flags.insert(mpi_launcher.flags.begin(), "--mpi=" + plugin);
  return mpi_launcher;
}

// Only a step can tell what the steps of a job get. If srun fails, the estimates stay.
void count_gpus(Allocation& allocation, const LaunchOptions& options,
                const Environment& variables) {
  constexpr std::chrono::seconds kPrologTimeout{600};  // A job's first step may wait for a prolog.
  const bool names_srun = std::filesystem::path(options.mpi_launcher).filename() == "srun";
  const std::string nodes = std::to_string(allocation.nodes.size());
  // Slurm 22.05 gives a step that overlaps only a part of a total of GPUs.
  const bool overlaps = allocation.must_overlap || allocation.gpu_total == 0;
  ChildCommand command{.arguments = {names_srun ? options.mpi_launcher : "srun",
                                     overlaps ? "--overlap" : "--immediate=10", "--mpi=none",
                                     "--cpu-bind=none", "--nodes=" + nodes, "--ntasks=" + nodes,
                                     "--ntasks-per-node=1", "/bin/sh", "-c", kGpuCountScript},
                       .unset = {"SLURM_GPUS_ON_NODE", "SLURM_DISTRIBUTION", "SLURM_LABELIO"}};
  replace_tasks_per_gpu(command, allocation, variables);
  set_gpu_counts(allocation, capture(command, kPrologTimeout).output, variables);
}

std::optional<Allocation> find_allocation(const LaunchOptions& options, Environment variables) {
  // sbatch passes on the variables of the step that it was called in.
  if (is_in_batch_script()) {
    std::erase_if(variables,
                  [](const auto& entry) { return entry.first.starts_with("SLURM_STEP_"); });
  }
  const bool has_hostfile = !options.request.hostfile.empty();
  // A hostfile can name the nodes of all the components.
  if (!has_hostfile) refuse_heterogeneous_job(variables);
  std::optional<Allocation> allocation = slurm_allocation(variables);
  if (allocation && allocation->gpus_are_estimated && options.may_contact_hosts && !has_hostfile &&
      !options.request.on_cpu) {
    count_gpus(*allocation, options, variables);
  }
  return allocation;
}

ChildCommand on_host(const ClusterHost& host, const Args& command, const LaunchOptions& options,
                     const LaunchEnvironment& environment) {
  return start_command(find_mpirun(options), {{{host.name, kAnyGpu}}}, environment, {},
                       own_environment(), command);
}

std::optional<GpuInventory> query_gpus(const ClusterHost& host, const LaunchOptions& options,
                                       const LaunchEnvironment& environment) {
  ChildCommand command{{"/bin/sh", "-c", kInventoryScript}};
  if (!environment.is_local(host.name)) {
    if (options.request.idle_gpus == 0 || !options.may_contact_hosts) return std::nullopt;
    command = on_host(host, command.arguments, options, environment);
  }
  const CapturedOutput answer = capture(command, kQueryTimeout);
  if (answer.status != 0) {
    fail("cannot list the GPUs of {0}. See that `ssh {0} nvidia-smi` works.\n{1}", host.name,
         answer.output);
  }
  return parse_inventory(answer.output);
}

Args claim_gpus(GpuClaims& claims, const ClusterHost& host, const Args& uuids, int count,
                const LaunchOptions& options, const LaunchEnvironment& environment) {
  if (!options.may_contact_hosts) return unclaimed_gpus(uuids, count);
  if (environment.is_local(host.name)) return claims.claim(uuids, count);
  const Args holder{own_program(), fmt::format("--free={}", count),
                    fmt::format("--claim={}", fmt::join(uuids, ","))};
  return at("cannot claim the GPUs of " + host.name, [&] {
    return claims.claim_through(on_host(host, holder, options, environment), kQueryTimeout);
  });
}

StartOptions choose_binding(const Launch& launch, const LaunchEnvironment& environment) {
  const std::vector<ClusterHost> hosts = hosts_in_use(launch.rank_map);
  if (launch.mpi_launcher.kind == MpiLauncher::Kind::Srun) {
    const Allocation& allocation = *environment.allocation;
    int share = allocation.cpus_per_task > 0 ? allocation.cpus_per_task : kMaxSlots;
    for (const ClusterHost& host : hosts) {
      const int cpus = std::ranges::find(allocation.nodes, host.name, &SlurmNode::name)->cpus;
      if (cpus == 0) return {.cores_per_rank = allocation.cpus_per_task};
      share = std::min(share, cpus / host.slots);
    }
    return {.cores_per_rank = share, .oversubscribed = share == 0};
  }
  if (hosts.size() > 1 || !environment.is_local(hosts[0].name)) return {};
  const CoreSet cpus = own_cores();
  const int ranks = hosts[0].slots;
  // mpirun would bind ranks outside a mask that taskset or Slurm gave us.
  const bool may_bind =
      ranks > 1 && !environment.allocation && static_cast<Index>(cpus.count()) == online_cores();
  return {.cores_per_rank = may_bind ? physical_cores(cpus) / ranks : 0,
          .oversubscribed = ranks > static_cast<Index>(cpus.count())};
}

void refuse_to_be_a_rank() {
  if (const std::optional<LaunchedTask> task = launched_task(); task && task->tasks > 1) {
    fail("each of several tasks would start a job. Take mpirun or srun from before the launcher.");
  }
}

Args launch_warnings(const Launch& launch, const LaunchEnvironment& environment) {
  Args warnings;
  const auto is_remote = [&](const RankSlot& slot) { return !environment.is_local(slot.host); };
  if (!environment.allocation && std::getenv("CUDA_VISIBLE_DEVICES") != nullptr &&
      std::ranges::any_of(launch.rank_map.slots, is_remote)) {
    warnings.emplace_back(
        "CUDA_VISIBLE_DEVICES holds on this host only. For others, use --include.");
  }
  if (const int held = launch.rank_map.by_slurm ? environment.allocation->withheld_gpus : 0) {
    warnings.push_back(fmt::format(
        "Slurm withholds {} of this node from the job's steps. To use them all, ask for them with "
        "--gres, or run the launcher under sbatch or salloc in place of srun.",
        counted(held, "GPU")));
  }
  if (launch.mpi_launcher.kind ==
      (built_with_open_mpi() ? MpiLauncher::Kind::Hydra : MpiLauncher::Kind::OpenMpi)) {
    warnings.push_back(
        fmt::format("{} is not of the MPI that Lockstep was built with, so its programs would not "
                    "find one another. Name the right one as --starter.",
                    launch.mpi_launcher.program));
  }
  return warnings;
}

}  // namespace

Launch prepare_launch(LaunchOptions options) {
  const Environment variables = own_environment();
  refuse_to_be_a_rank();
  const std::string& program = options.command.at(0);
  if (program.starts_with('-') || (options.may_contact_hosts && !find_program(program))) {
    fail("there is no program {}. Give its path, which is the same on all hosts, right after --.",
         in_quotes(program));
  }
  options.request.on_cpu = has_switch(options.command, "cpu");
  LaunchEnvironment environment{
      names_of_this_host(options.request.hostfile, options.may_contact_hosts),
      find_allocation(options, variables)};
  environment.inventory = [&](const ClusterHost& host) {
    return query_gpus(host, options, environment);
  };
  Launch launch;
  environment.claim = [&](const ClusterHost& host, const Args& uuids, int count) {
    return claim_gpus(launch.claims, host, uuids, count, options, environment);
  };

  launch.rank_map = map_ranks(options.request, environment);
  launch.mpi_launcher = choose_mpi_launcher(options, launch.rank_map, environment);
  launch.may_hang_after_fault = launch.mpi_launcher.kind != MpiLauncher::Kind::Srun &&
                                hosts_in_use(launch.rank_map).size() > 1;
  // The channel takes the job's standard error off the terminal, so it is opened only if needed.
  if (launch.may_hang_after_fault || options.wants_fault_message)
    launch.fault_token = make_fault_token();
  StartOptions start = choose_binding(launch, environment);
  if (options.cores_per_rank >= 0) start.cores_per_rank = options.cores_per_rank;
  start.extra_variables = options.extra_variables;
  start.fault_token = launch.fault_token;
  launch.mpi_command = start_command(launch.mpi_launcher, launch.rank_map, environment, start,
                                     variables, options.command);
  std::ranges::copy(launch_warnings(launch, environment),
                    std::back_inserter(launch.rank_map.warnings));
  return launch;
}

bool has_switch(const Args& command, const std::string& name) {
  return std::ranges::any_of(command, [&](const std::string& argument) {
    const Args sides = split_at(argument, '=');
    const Args truths{"true", "t", "yes", "y", "1"};
    return !sides.empty() && (sides[0] == "--" + name || sides[0] == "-" + name) &&
           (sides.size() == 1 || std::ranges::count(truths, lower_case(sides[1])) > 0);
  });
}

}  // namespace lockstep::launcher
