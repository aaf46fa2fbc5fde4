#include "distributed/context.h"

#include <glog/logging.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <numeric>

#include "core/error.h"
#include "core/resource_limits.h"
#include "core/shell.h"
#include "device/cpu/cpu_device.h"
#include "distributed/cores.h"
#include "distributed/device_assignment.h"
#include "distributed/diagnostics.h"
#include "distributed/memory_share.h"
#include "distributed/own_device.h"

namespace lockstep::inline distributed {
namespace {

std::string variable_or_empty(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string own_command() {
  Args words;
  std::ifstream file("/proc/self/cmdline");
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return shell_line(words);
}

struct Topology {
  std::vector<RankInfo> sites;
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
  Topology result{{}, world.all_gather(problem)};
  for (int rank = 0; rank < world.size(); ++rank) {
    result.sites.push_back({hosts[rank], split_at_spaces(gpus[rank]), cores[rank], visible[rank]});
  }
  return result;
}

bool uses_gpus(const DeviceRequest& request, const Topology& found) {
  if (request.mode == DeviceRequest::Mode::Cpu) return false;
  const auto lacks_gpu = [](const RankInfo& site) { return site.gpus.empty(); };
  const auto lacking = std::ranges::find_if(found.sites, lacks_gpu);
  if (lacking == found.sites.end()) return true;
  const std::string& reason = found.gpu_problems[lacking - found.sites.begin()];
  if (request.mode == DeviceRequest::Mode::Gpu) {
    fail("{} asks for a GPU, but on {} {} To run on the CPU, pass --cpu.", request.origin,
         lacking->host, reason);
  }
  if (!std::ranges::all_of(found.sites, lacks_gpu)) {
    fail("some ranks have a GPU, but on {} {} To run them all on the CPU, pass --cpu.",
         lacking->host, reason);
  }
  LOG(INFO) << "Using the CPU, since " << reason;
  return false;
}

// 0 unless OMP_NUM_THREADS starts with a count. OpenMP passes over other values too.
int asked_threads() {
  const long wanted = std::strtol(variable_or_empty("OMP_NUM_THREADS").c_str(), nullptr, 10);
  return static_cast<int>(std::clamp(wanted, 0L, 1024L));
}

int cpu_threads(const ProcessGroup& world, const std::vector<RankInfo>& sites) {
  return asked_threads() > 0 ? asked_threads() : thread_count(world.rank(), sites);
}

Context take_cpu(ProcessGroup& world, const std::vector<RankInfo>& sites) {
  Context context{world, make_cpu_device(cpu_threads(world, sites)), nullptr};
  context.collectives = world.collectives(*context.device);
  return context;
}

GpuAssignment place_request(const DeviceRequest& request, const Args& chosen,
                            const std::vector<RankInfo>& sites) {
  if (!chosen.empty()) {
    LOG_IF(INFO, !request.ids.empty()) << "The launcher's GPUs replace device_id and --gpu.";
    return place_as_chosen(chosen, sites);
  }
  std::vector<int> ids = request.ids;
  if (request.all && sites[0].gpus.size() > sites.size()) {  // For the warning.
    ids.resize(sites[0].gpus.size());
    std::iota(ids.begin(), ids.end(), 0);
  }
  return place_on_gpus(ids, sites, own_command());
}

Context take_gpu(ProcessGroup& world, const GpuAssignment& placement) {
  Context context{world, load_gpu_backend().open(placement.ids[world.rank()]), nullptr};
  if (world.size() == 1 || placement.shared) {
    context.collectives = world.collectives(*context.device);
    return context;
  }
  constexpr const char* kHiddenPeers =
      "The ranks of a host cannot see one another's GPUs, which can break NCCL's peer access. "
      "Under Slurm, use --gres in place of --gpus-per-task, or give srun --gpu-bind=none or "
      "--gres-flags=allow-task-sharing.";
  try {
    context.collectives = context.device->connect(
        {world.rank(), world.size(), [&](std::span<std::byte> bytes) { world.broadcast(bytes); }});
  } catch (const Error& error) {
    if (!placement.hides_peers) throw;
    fail("{} {}", error.what(), kHiddenPeers);
  }
  LOG_IF(INFO, placement.hides_peers) << kHiddenPeers;  // NCCL joins some peers at the first sum.
  return context;
}

int loader_threads_for(const Context& context, const std::vector<RankInfo>& sites) {
  const std::string wanted = variable_or_empty("LOCKSTEP_LOADER_THREADS");
  if (wanted.empty())
    return loader_thread_count(context.world.rank(), sites, context.device->is_gpu());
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

void warn_if_pinned(const Context& context, const std::vector<RankInfo>& sites) {
  if (!context.device->is_gpu() && asked_threads() > 0) return;
  LOG_IF(WARNING, is_needlessly_pinned(context.world.rank(), sites, online_cores()))
      << "This rank is bound to one core, which its data loader shares, and the host has more. "
         "To use them, give mpirun --bind-to none, or Slurm --cpus-per-task.";
}

struct DeviceAssignment {
  std::vector<RankInfo> sites;
  std::optional<GpuAssignment> gpus;
};

DeviceAssignment place_ranks(ProcessGroup& world, DeviceRequest wanted) {
  const Args chosen = split_at(variable_or_empty(kChosenGpus), ',');
  if (wanted.mode == DeviceRequest::Mode::Any && !chosen.empty() && chosen != Args{kAnyGpu}) {
    wanted.mode = DeviceRequest::Mode::Gpu;
    wanted.origin = "the launcher";
  }
  const Topology found = gather_topology(world, wanted.mode != DeviceRequest::Mode::Cpu);
  if (!uses_gpus(wanted, found)) return {found.sites};
  const GpuAssignment gpus = place_request(wanted, chosen, found.sites);
  LOG_IF(WARNING, !gpus.warning.empty()) << gpus.warning;
  return {found.sites, gpus};
}

void configure(Context& context, const std::vector<RankInfo>& sites) {
  conserve_address_space();
  context.memory_bytes = device_memory_limit(context);
  if (!context.device->is_gpu()) context.cpu_threads = cpu_threads(context.world, sites);
  context.loader_threads = loader_threads_for(context, sites);
  warn_if_pinned(context, sites);
  for (const std::string& line : rank_table(context)) LOG(INFO) << line;
}

}  // namespace

Context take_device(ProcessGroup& world, const DeviceRequest& request) {
  const auto [sites, gpus] = place_ranks(world, request);
  Context context = gpus ? take_gpu(world, *gpus) : take_cpu(world, sites);
  test_collectives(context);
  configure(context, sites);
  return context;
}

OwnDevice choose_own_device(ProcessGroup& world, const DeviceRequest& request) {
  const auto [sites, gpus] = place_ranks(world, request);
  OwnDevice own{.threads = cpu_threads(world, sites)};
  if (gpus) own.gpu = gpus->ids[world.rank()];
  Context context{world, own.gpu ? load_gpu_backend().open(*own.gpu) : make_cpu_device(own.threads),
                  nullptr};
  configure(context, sites);
  own.loader_threads = context.loader_threads;
  own.memory_bytes = context.memory_bytes;
  if (own.gpu) return own;
  const SpareMemory share = spare_host_memory(world, {.threads = own.threads + own.loader_threads});
  own.memory_bytes = std::clamp<Index>(share.bytes, 0, own.memory_bytes);
  return own;
}

std::vector<std::string> rank_table(const Context& context) {
  std::vector<std::string> lines = context.world.all_gather(fmt::format(
      "    Rank {}: {}, {}", context.world.rank(), host_name(), context.device->description()));
  lines.insert(
      lines.begin(),
      counted(context.world.size(), "rank") +
          (context.collectives ? ", connected by " + context.collectives->description() : ""));
  return lines;
}

}  // namespace lockstep::inline distributed
