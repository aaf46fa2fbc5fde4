#include "cluster/rank.h"

#include <glog/logging.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <numeric>
#include <sstream>

#include "cluster/placement.h"
#include "core/error.h"
#include "device/cpu/cpu_device.h"
#include "device/gpu_backend.h"

namespace lockstep {
namespace {

CoreSet own_cores() {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  sched_getaffinity(0, sizeof mask, &mask);
  CoreSet cores;
  for (std::size_t core = 0; core < cores.size(); ++core) cores[core] = CPU_ISSET(core, &mask);
  return cores;
}

struct Survey {
  std::vector<Site> sites;
  std::vector<std::string> gpu_problems;  // By rank; empty for one that has a GPU.
};

Survey survey(Communicator& world, bool wants_gpus) {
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
  Survey result{{}, world.all_gather(problem)};
  for (int rank = 0; rank < world.size(); ++rank) {
    std::istringstream words(gpus[rank]);
    result.sites.push_back(
        {hosts[rank], {std::istream_iterator<std::string>(words), {}}, cores[rank]});
  }
  return result;
}

bool uses_gpus(const DeviceRequest& request, const Survey& found) {
  if (request.mode == DeviceRequest::Mode::Cpu) return false;
  const auto lacks_gpu = [](const Site& site) { return site.gpus.empty(); };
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

Rank take_cpu(Communicator& world, const std::vector<Site>& sites) {
  int threads = thread_count(world.rank(), sites);
  const Site& own = sites[world.rank()];
  const auto neighbours = std::ranges::count(sites, own.host, &Site::host);
  if (const char* wanted = std::getenv("OMP_NUM_THREADS")) {
    threads = static_cast<int>(std::clamp(std::strtol(wanted, nullptr, 10), 1L, 1024L));
  } else if (own.cores.count() == 1 && sysconf(_SC_NPROCESSORS_ONLN) >= 2 * neighbours) {
    LOG(WARNING) << "This rank is bound to one core, and others are idle. Give mpirun "
                    "--bind-to none to use them.";
  }
  Rank rank{world, make_cpu_device(threads), nullptr};
  rank.collectives = world.collectives(*rank.device);
  return rank;
}

Rank take_gpu(Communicator& world, const DeviceRequest& request, const std::vector<Site>& sites) {
  std::vector<int> ids = request.ids;
  if (request.all && sites[0].gpus.size() > sites.size()) {  // For the warning.
    ids.resize(sites[0].gpus.size());
    std::iota(ids.begin(), ids.end(), 0);
  }
  const GpuPlacement placement = place_on_gpus(ids, sites);
  LOG_IF(WARNING, !placement.warning.empty()) << placement.warning;
  Rank rank{world, load_gpu_backend().open(placement.ids[world.rank()]), nullptr};
  if (world.size() == 1 || placement.shared) {
    rank.collectives = world.collectives(*rank.device);
  } else {
    rank.collectives = rank.device->connect(
        {world.rank(), world.size(), [&](std::span<std::byte> bytes) { world.broadcast(bytes); }});
  }
  return rank;
}

}  // namespace

Rank take_device(Communicator& world, const DeviceRequest& request) {
  const Survey found = survey(world, request.mode != DeviceRequest::Mode::Cpu);
  Rank rank = uses_gpus(request, found) ? take_gpu(world, request, found.sites)
                                        : take_cpu(world, found.sites);
  for (const std::string& line : rank_table(rank)) LOG(INFO) << line;
  return rank;
}

std::vector<std::string> rank_table(const Rank& rank) {
  std::vector<std::string> lines = rank.world.all_gather(fmt::format(
      "    Rank {}: {}, {}", rank.world.rank(), host_name(), rank.device->description()));
  lines.insert(lines.begin(),
               counted(rank.world.size(), "rank") +
                   (rank.collectives ? ", connected by " + rank.collectives->description() : ""));
  return lines;
}

}  // namespace lockstep
