#include "cluster/placement.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "core/error.h"

namespace lockstep {
namespace {

int listed_id(const std::vector<int>& listed, int rank, int local_rank,
              const std::vector<Site>& sites) {
  if (listed.size() >= sites.size()) return listed[rank];
  if (local_rank < std::ssize(listed)) return listed[local_rank];
  const std::string& host = sites[rank].host;
  fail(
      "{} has {}, but the list of GPUs is [{}]. Give device_id or --gpu an id for each rank; to "
      "share a GPU, list it twice.",
      host, counted(std::ranges::count(sites, host, &Site::host), "rank"), fmt::join(listed, ", "));
}

}  // namespace

GpuPlacement place_on_gpus(const std::vector<int>& listed, const std::vector<Site>& sites) {
  GpuPlacement placement;
  std::map<std::string, int> ranks_on_host;
  std::map<std::string, int> rank_on_gpu;
  for (int rank = 0; rank < std::ssize(sites); ++rank) {
    const Site& site = sites[rank];
    const int local_rank = ranks_on_host[site.host]++;
    // A scheduler that binds tasks shows each of them its own GPU as number 0.
    const int unlisted = site.gpus.size() == 1 ? 0 : local_rank;
    const int id = listed.empty() ? unlisted : listed_id(listed, rank, local_rank, sites);
    if (id < 0 || id >= std::ssize(site.gpus)) {
      fail("rank {} would take GPU {}, but sees {} on {}, numbered from 0. {}", rank, id,
           counted(std::ssize(site.gpus), "GPU"), site.host,
           listed.empty() ? "Start fewer ranks, or share GPUs by listing them: --gpu 0,1,0,1."
                          : "Correct device_id or --gpu; ids count within CUDA_VISIBLE_DEVICES.");
    }
    const auto [holder, is_first] = rank_on_gpu.emplace(site.gpus[id], rank);
    if (!is_first && listed.empty()) {
      fail(
          "ranks {} and {} would share GPU {} of {}. Start one rank for each GPU or, to share it, "
          "list it twice: --gpu {},{}.",
          holder->second, rank, id, site.host, id, id);
    }
    placement.shared |= !is_first;
    placement.ids.push_back(id);
  }
  if (listed.size() > sites.size()) {
    placement.warning = fmt::format(
        "{} are listed, but the job has {}, and a rank takes one. To use them all, put "
        "`mpirun -np {}` in front of the command.",
        counted(std::ssize(listed), "GPU"), counted(std::ssize(sites), "rank"), listed.size());
  }
  return placement;
}

int thread_count(int rank, const std::vector<Site>& sites) {
  const Site& own = sites[rank];
  const auto sharers = std::ranges::count_if(sites, [&](const Site& other) {
    return other.host == own.host && (other.cores & own.cores).any();
  });
  return static_cast<int>(std::max<Index>(1, own.cores.count() / std::max<Index>(sharers, 1)));
}

}  // namespace lockstep
