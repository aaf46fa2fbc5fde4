#include "launcher/launch.h"

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "core/text.h"
#include "distributed/device_assignment.h"
#include "distributed/mpi_library.h"
#include "launcher/this_host.h"

namespace lockstep::launcher {
namespace {

constexpr std::chrono::seconds kPatienceForAnswer{60};

bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool built_with_open_mpi() { return mentions(mpi_library().version, "Open MPI"); }

MpiLauncher find_mpirun(const LaunchOptions& options) {
  namespace fs = std::filesystem;
  Args candidates{options.starter};
  if (options.starter.empty() || options.starter == "mpirun") {
    fs::path own = options.own_mpiexec;
    if (built_with_open_mpi() && own.filename() == "mpiexec") own.replace_filename("mpirun");
    candidates = {fs::read_symlink("/proc/self/exe").replace_filename("mpirun"), own, "mpirun"};
  }
  for (const std::string& candidate : candidates) {
    const std::optional<std::string> program = find_program(candidate);
    if (!program) continue;
    const std::string version = capture({{*program, "--version"}}, kPatienceForAnswer).output;
    if (mentions(version, "Open MPI") || mentions(version, "OpenRTE")) {
      return {MpiLauncher::Kind::OpenMpi, *program, options.starter_flags};
    }
    if (mentions(version, "HYDRA") || mentions(version, "Intel")) {
      return {MpiLauncher::Kind::Hydra, *program, options.starter_flags};
    }
    fail("{} is neither Open MPI's nor MPICH's: its --version is {}. Name another as --starter.",
         *program, in_quotes(version));
  }
  fail("there is no program {}. Load MPI's module, or give its path as --starter.",
       in_quotes(candidates.back()));
}

// Unless told otherwise, it is srun where that can connect the ranks of our MPI.
MpiLauncher choose_starter(const LaunchOptions& options, bool by_slurm) {
  const bool wants_srun = std::filesystem::path(options.starter).filename() == "srun";
  if (!wants_srun && !(by_slurm && options.starter.empty())) return find_mpirun(options);
  if (!by_slurm) {
    fail("srun takes its hosts and GPUs from a Slurm job. Use sbatch, or --starter mpirun.");
  }
  const std::optional<std::string> srun = find_program(wants_srun ? options.starter : "srun");
  MpiLauncher starter{MpiLauncher::Kind::Srun, srun.value_or("srun"), options.starter_flags};
  if (!srun && options.may_contact_hosts) {
    fail("there is no srun. Put Slurm's programs on the PATH, or pass --starter mpirun.");
  }
  if (std::getenv("SLURM_MPI_TYPE") != nullptr) return starter;
  const std::string plugin = built_with_open_mpi() ? "pmix" : "pmi2";
  // Without a file of settings, srun would ask the network for them.
  if (!wants_srun && options.may_contact_hosts &&
      !mentions(capture({{*srun, "--mpi=list"}}, kPatienceForAnswer).output, plugin)) {
    return find_mpirun(options);
  }
  starter.flags.insert(starter.flags.begin(), "--mpi=" + plugin);
  return starter;
}

std::optional<GpuInventory> take_census(const Host& host, const LaunchOptions& options,
                                        const LaunchEnvironment& around) {
  Command call{{"/bin/sh", "-c", kInventoryScript}};
  if (!around.is_here(host.name)) {
    if (options.request.idle_gpus == 0 || !options.may_contact_hosts) return std::nullopt;
    call = start_command(find_mpirun(options), {{{host.name, kAnyGpu}}}, around, {},
                         own_environment(), call.words);
  }
  const Captured answer = capture(call, kPatienceForAnswer);
  if (answer.status != 0) {
    fail("cannot list the GPUs of {0}. See that `ssh {0} nvidia-smi` works.\n{1}", host.name,
         answer.output);
  }
  return parse_inventory(answer.output);
}

StartSettings share_cores(const Launch& launch, const LaunchEnvironment& around) {
  const std::vector<Host> hosts = hosts_in_use(launch.rank_map);
  if (launch.starter.kind == MpiLauncher::Kind::Srun) {
    const Allocation& allocation = *around.allocation;
    int share = allocation.cpus_per_task > 0 ? allocation.cpus_per_task : kMostSlots;
    for (const Host& host : hosts) {
      const int cpus = std::ranges::find(allocation.nodes, host.name, &SlurmNode::name)->cpus;
      if (cpus == 0) return {.cores_per_rank = allocation.cpus_per_task};
      share = std::min(share, cpus / host.slots);
    }
    return {.cores_per_rank = share, .crowded = share == 0};
  }
  if (hosts.size() > 1 || !around.is_here(hosts[0].name)) return {};
  const CoreSet cpus = own_cores();
  const int ranks = hosts[0].slots;
  // mpirun would bind ranks outside a mask that taskset or Slurm gave us.
  const bool may_bind =
      ranks > 1 && !around.allocation && static_cast<Index>(cpus.count()) == online_cores();
  return {.cores_per_rank = may_bind ? physical_cores(cpus) / ranks : 0,
          .crowded = ranks > static_cast<Index>(cpus.count())};
}

void refuse_to_be_a_rank(const Environment& environment) {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (!environment.contains(name) || whole_number(environment.at(name)) <= 1) continue;
    fail("each of several tasks would start a job. Take mpirun or srun from before the launcher.");
  }
}

bool runs_our_program(const Args& command) {
  return std::ranges::any_of(command, [](const std::filesystem::path& word) {
    const Args ours{"trainer", "predictor", "lockstep-trainer", "lockstep-predictor"};
    return std::ranges::count(ours, word.filename().string()) > 0;
  });
}

Args launch_warnings(const Launch& launch, const LaunchEnvironment& around) {
  Args warnings;
  const auto is_elsewhere = [&](const Slot& slot) { return !around.is_here(slot.host); };
  if (!around.allocation && std::getenv("CUDA_VISIBLE_DEVICES") != nullptr &&
      std::ranges::any_of(launch.rank_map.slots, is_elsewhere)) {
    warnings.emplace_back(
        "CUDA_VISIBLE_DEVICES holds on this host only. For others, use --include.");
  }
  if (launch.starter.kind ==
      (built_with_open_mpi() ? MpiLauncher::Kind::Hydra : MpiLauncher::Kind::OpenMpi)) {
    warnings.push_back(
        fmt::format("{} is not of the MPI that Lockstep was built with, so its programs would not "
                    "find one another. Name the right one as --starter.",
                    launch.starter.program));
  }
  return warnings;
}

}  // namespace

Launch prepare_launch(LaunchOptions options) {
  const Environment environment = own_environment();
  refuse_to_be_a_rank(environment);
  const std::string& program = options.command.at(0);
  if (program.starts_with('-') || (options.may_contact_hosts && !find_program(program))) {
    fail("there is no program {}. Give its path, which is the same on all hosts, right after --.",
         in_quotes(program));
  }
  options.request.on_cpu = has_switch(options.command, "cpu");
  LaunchEnvironment around{names_of_this_host(options.request.hostfile, options.may_contact_hosts),
                           slurm_allocation(environment)};
  around.inventory = [&](const Host& host) { return take_census(host, options, around); };

  Launch launch{map_ranks(options.request, around)};
  launch.starter = choose_starter(options, launch.rank_map.by_slurm);
  StartSettings settings = share_cores(launch, around);
  if (options.cores_per_rank >= 0) settings.cores_per_rank = options.cores_per_rank;
  settings.also_forward = options.also_forward;
  launch.call = start_command(launch.starter, launch.rank_map, around, settings, environment,
                              options.command);
  std::ranges::copy(launch_warnings(launch, around), std::back_inserter(launch.rank_map.warnings));
  launch.needs_fault_watch = launch.starter.kind != MpiLauncher::Kind::Srun &&
                             hosts_in_use(launch.rank_map).size() > 1 &&
                             runs_our_program(options.command);
  return launch;
}

bool has_switch(const Args& command, const std::string& name) {
  return std::ranges::any_of(command, [&](const std::string& word) {
    const Args sides = split_at(word, '=');
    const Args truths{"true", "t", "yes", "y", "1"};
    return !sides.empty() && (sides[0] == "--" + name || sides[0] == "-" + name) &&
           (sides.size() == 1 || std::ranges::count(truths, lower_case(sides[1])) > 0);
  });
}

}  // namespace lockstep::launcher
