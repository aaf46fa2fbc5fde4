#include "distributed/context.h"

#include <glog/logging.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <numeric>

#include "core/error.h"
#include "core/parallel.h"
#include "core/resource_limits.h"
#include "core/shell.h"
#include "device/cpu/cpu_device.h"
#include "distributed/cores.h"
#include "distributed/device_assignment.h"
#include "distributed/diagnostics.h"
#include "distributed/job.h"
#include "distributed/launched_task.h"

namespace lockstep::inline distributed {
namespace {

std::string own_command() {
  Args words;
  std::ifstream file("/proc/self/cmdline");
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return shell_line(words);
}

struct Topology {
  std::vector<RankInfo> rank_infos;
  std::vector<std::string> gpu_problems;  // By rank; empty for one that has a GPU.
};

Topology gather_topology(ProcessGroup& world, bool wants_gpus) {
  std::string uuids;
  std::string problem;
  try {
    if (wants_gpus) {
      for (const GpuInfo& gpu : load_gpu_backend().inventory()) uuids += gpu.uuid + ' ';
    }
  } catch (const Error& error) {
    problem = error.what();
  }
  const auto hosts = world.all_gather(host_name());
  const auto gpus = world.all_gather(uuids);
  const auto cores = all_gather(world, own_cores());
  const auto visible = world.all_gather(variable_or_empty("CUDA_VISIBLE_DEVICES"));
  const auto quotas = all_gather(world, threads_within_shared_quotas(world));
  Topology result{{}, world.all_gather(problem)};
  for (int rank = 0; rank < world.size(); ++rank) {
    result.rank_infos.push_back(
        {hosts[rank], split_at_spaces(gpus[rank]), cores[rank], visible[rank], quotas[rank]});
  }
  return result;
}

bool uses_gpus(const DeviceRequest& request, const Topology& found) {
  if (request.mode == DeviceRequest::Mode::Cpu) return false;
  const auto lacks_gpu = [](const RankInfo& info) { return info.gpus.empty(); };
  const auto lacking = std::ranges::find_if(found.rank_infos, lacks_gpu);
  if (lacking == found.rank_infos.end()) return true;
  const std::string& reason = found.gpu_problems[lacking - found.rank_infos.begin()];
  if (request.mode == DeviceRequest::Mode::Gpu) {
    fail("{} asks for a GPU, but on {} {} To run on the CPU, pass --cpu.", request.origin,
         lacking->host, reason);
  }
  if (!std::ranges::all_of(found.rank_infos, lacks_gpu)) {
    fail("some ranks have a GPU, but on {} {} To run them all on the CPU, pass --cpu.",
         lacking->host, reason);
  }
  LOG(INFO) << "Using the CPU, since " << reason;
  return false;
}

// Returns 0 unless OMP_NUM_THREADS starts with a count. OpenMP ignores other values too.
int asked_threads() {
  const long wanted = std::strtol(variable_or_empty("OMP_NUM_THREADS").c_str(), nullptr, 10);
  return static_cast<int>(std::clamp(wanted, 0L, 1024L));
}

int compute_thread_count(const ProcessGroup& world, const std::vector<RankInfo>& rank_infos) {
  return asked_threads() > 0 ? asked_threads() : thread_count(world.rank(), rank_infos);
}

GpuAssignment place_request(const DeviceRequest& request, const Args& chosen,
                            const std::vector<RankInfo>& rank_infos) {
  if (!chosen.empty()) {
    LOG_IF(INFO, !request.ids.empty()) << "The launcher's GPUs replace device_id and --gpu.";
    return place_as_chosen(chosen, rank_infos);
  }
  std::vector<int> ids = request.ids;
  if (request.all && rank_infos[0].gpus.size() > rank_infos.size()) {  // For the warning.
    ids.resize(rank_infos[0].gpus.size());
    std::iota(ids.begin(), ids.end(), 0);
  }
  return place_on_gpus(ids, rank_infos, own_command());
}

int loader_threads_for(const Context& context, const std::vector<RankInfo>& rank_infos) {
  const std::string wanted = variable_or_empty("LOCKSTEP_LOADER_THREADS");
  if (wanted.empty())
    return loader_thread_count(context.world.rank(), rank_infos, context.device->is_gpu());
  const int count = whole_number(wanted).value_or(0);
  if (count < 1 || count > 1024) {
    fail("LOCKSTEP_LOADER_THREADS is {}. Give it a number from 1 to 1024, or unset it.",
         in_quotes(wanted));
  }
  return count;
}

Index device_memory_limit(const Context& context) {
  const std::string wanted = variable_or_empty("LOCKSTEP_MEMORY_LIMIT");
  if (wanted.empty())
    return context.device->is_gpu() ? context.device->free_bytes() : context.memory_bytes;
  const std::optional<int> mebibytes = whole_number(wanted);
  if (!mebibytes)
    fail("LOCKSTEP_MEMORY_LIMIT is {}. Give it a number of MiB, or unset it.", in_quotes(wanted));
  return Index{*mebibytes} << 20;
}

void warn_if_pinned(const Context& context, const std::vector<RankInfo>& rank_infos) {
  if (!context.device->is_gpu() && asked_threads() > 0) return;
  LOG_IF(WARNING, is_needlessly_pinned(context.world.rank(), rank_infos, online_cores()))
      << "This rank is bound to one core, which its data loader shares, and the host has more. "
         "To use them, give mpirun --bind-to none, or Slurm --cpus-per-task.";
}

struct DeviceAssignment {
  std::vector<RankInfo> rank_infos;
  std::optional<GpuAssignment> gpus;
};

DeviceAssignment place_ranks(ProcessGroup& world, DeviceRequest wanted) {
  const std::vector<int> own_gpus = all_gather(world, wanted.own_gpu.value_or(-1));
  if (std::ranges::min(own_gpus) >= 0) wanted.ids = own_gpus;
  const Args chosen = split_at(variable_or_empty(kChosenGpus), ',');
  if (wanted.mode == DeviceRequest::Mode::Any && !chosen.empty() && chosen != Args{kAnyGpu}) {
    wanted.mode = DeviceRequest::Mode::Gpu;
    wanted.origin = "the launcher";
  }
  const Topology found = gather_topology(world, wanted.mode != DeviceRequest::Mode::Cpu);
  if (!uses_gpus(wanted, found)) return {found.rank_infos};
  const GpuAssignment gpus = place_request(wanted, chosen, found.rank_infos);
  LOG_IF(WARNING, !gpus.warning.empty()) << gpus.warning;
  return {found.rank_infos, gpus};
}

int count_sharers(int rank, const std::vector<RankInfo>& rank_infos, const GpuAssignment& gpus) {
  const auto gpu_of = [&](int own) {
    return std::tie(rank_infos[own].host, rank_infos[own].gpus[gpus.ids[own]]);
  };
  int sharers = 0;
  for (int other = 0; other < std::ssize(rank_infos); ++other)
    sharers += gpu_of(other) == gpu_of(rank) ? 1 : 0;
  return sharers;
}

void open_device(Context& context, const DeviceChoice& choice) {
  context.gpu = choice.gpu;
  if (choice.gpu) {
    context.device = load_gpu_backend().open(*choice.gpu);
  } else {
    context.cpu_threads = choice.threads > 0 ? choice.threads : usable_cores();
    context.device = make_cpu_device(context.cpu_threads);
  }
}

ProcessGroup& world_with_timeout(Job& job, std::optional<double> timeout) {
  if (timeout) job.set_timeout(*timeout);
  return job.world();
}

void check_choice(const DeviceChoice& choice) {
  constexpr int kMostThreads = 4096;
  if (choice.threads < 0 || choice.threads > kMostThreads)
    fail("a device cannot have {} threads. Give 1 to {}, or 0 for all cores.", choice.threads,
         kMostThreads);
  if (!choice.gpu) return;
  const Index count = std::ssize(load_gpu_backend().inventory());
  if (*choice.gpu < 0 || *choice.gpu >= count)
    fail("there is no GPU {}: this process sees {}.", *choice.gpu, counted(count, "GPU"));
}

}  // namespace

Context::Context(ProcessGroup& ranks, const DeviceRequest& request) : group_(ranks.split(0)) {
  const auto [rank_infos, gpus] = place_ranks(world, request);
  open_device(*this, gpus ? on_gpu(gpus->ids[world.rank()])
                          : on_cpu(compute_thread_count(world, rank_infos)));
  const bool has_nccl = gpus && !gpus->shared && world.size() > 1;
  if (has_nccl) backend = Backend::Nccl;
  hides_peers = has_nccl && gpus->hides_peers;
  if (gpus) gpu_sharers = count_sharers(world.rank(), rank_infos, *gpus);
  if (request.binds_world) bind(world);

  conserve_address_space();
  memory_bytes = device_memory_limit(*this);
  loader_threads = loader_threads_for(*this, rank_infos);
  warn_if_pinned(*this, rank_infos);
  warn_of_unused_tasks();
  for (const std::string& line : rank_table(*this)) LOG(INFO) << line;
}

Context::Context(Job& job, const DeviceRequest& request)
    : Context(world_with_timeout(job, request.timeout), request) {}

Context::Context(const DeviceChoice& choice) : group_(make_single_rank_group()) {
  constexpr int kMostLoaderThreads = 8;
  check_choice(choice);
  open_device(*this, choice);
  loader_threads = std::min(usable_cores(), kMostLoaderThreads);
}

Context::Context(ProcessGroup& ranks, std::unique_ptr<Device> opened)
    : device(std::move(opened)), group_(ranks.split(0)) {}

void Context::bind(ProcessGroup& group) const {
  constexpr const char* kHiddenPeers =
      "The ranks of a host cannot see one another's GPUs, which can break NCCL's peer access. "
      "Under Slurm, use --gres in place of --gpus-per-task, or give srun --gpu-bind=none or "
      "--gres-flags=allow-task-sharing.";
  try {
    group.bind(*device, backend);
  } catch (const Error& error) {
    if (!hides_peers) throw;
    fail("{} {}", error.what(), kHiddenPeers);
  }
  LOG_IF(INFO, hides_peers) << kHiddenPeers;  // NCCL joins some peers only at the first collective.
  test_collectives(*device, group);
}

Context Context::reopen() const {
  Context other(*make_single_rank_group(), device->reopen());
  other.gpu = gpu;
  other.cpu_threads = cpu_threads;
  other.loader_threads = loader_threads;
  other.memory_bytes = memory_bytes;
  return other;
}

std::vector<std::string> rank_table(const Context& context) {
  std::vector<std::string> lines = context.world.all_gather(fmt::format(
      "    Rank {}: {}, {}", context.world.rank(), host_name(), context.device->description()));
  lines.insert(
      lines.begin(),
      counted(context.world.size(), "rank") +
          (context.world.is_bound() ? ", connected by " + context.world.transport_name() : ""));
  return lines;
}

}  // namespace lockstep::inline distributed
