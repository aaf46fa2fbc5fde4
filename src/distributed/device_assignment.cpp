#include "distributed/device_assignment.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/shell.h"

namespace lockstep::inline distributed {
namespace {

// What the machine calls each visible GPU: a physical number or a UUID.
Args physical_names(const RankInfo& site) {
  Args names = split_at(site.visible, ',');
  while (names.size() < site.gpus.size()) names.push_back(std::to_string(names.size()));
  names.resize(site.gpus.size());
  return names;
}

std::string gpus_in_sight(const RankInfo& site) {
  Args gpus;
  for (const std::string& name : physical_names(site)) {
    gpus.push_back(
        fmt::format("visible {} ({}{})", gpus.size(), whole_number(name) ? "physical " : "", name));
  }
  return fmt::format("{} on {}: {}", counted(std::ssize(gpus), "GPU"), site.host,
                     fmt::join(gpus, ", "));
}

std::vector<int> local_ranks(const std::vector<RankInfo>& sites) {
  std::map<std::string, int> ranks_on_host;
  std::vector<int> ranks;
  for (const RankInfo& site : sites) ranks.push_back(ranks_on_host[site.host]++);
  return ranks;
}

// Whether a scheduler shows each of a host's several ranks one GPU, and each another.
bool has_a_gpu_per_task(const std::vector<RankInfo>& sites) {
  std::map<std::string, int> viewers;
  for (const RankInfo& site : sites) {
    if (site.gpus.size() != 1 || ++viewers[site.gpus[0]] > 1) return false;
  }
  return std::ranges::max(local_ranks(sites)) > 0;
}

int unlisted_id(int rank, int local_rank, const RankInfo& site) {
  if (site.gpus.size() == 1) return 0;
  if (local_rank < std::ssize(site.gpus)) return local_rank;
  fail(
      "rank {} would take GPU {}, but sees {}. Start fewer ranks, or share GPUs by listing them: "
      "mpirun ... --gpu 0,1,0,1.",
      rank, local_rank, gpus_in_sight(site));
}

int listed_id(const std::vector<int>& listed, int rank, int local_rank,
              const std::vector<RankInfo>& sites) {
  const RankInfo& site = sites[rank];
  const int place = listed.size() >= sites.size() ? rank : local_rank;
  if (place >= std::ssize(listed)) {
    fail(
        "{} has {}, but the list of GPUs is [{}], and it sees {}. Give device_id or --gpu an id "
        "for each rank; to share a GPU, list it twice.",
        site.host, counted(std::ranges::count(sites, site.host, &RankInfo::host), "rank"),
        fmt::join(listed, ", "), gpus_in_sight(site));
  }
  if (listed[place] < 0 || listed[place] >= std::ssize(site.gpus)) {
    fail(
        "rank {} would take GPU {} of the list [{}], but sees {}. Give device_id or --gpu visible "
        "numbers, which count from 0 within CUDA_VISIBLE_DEVICES.",
        rank, listed[place], fmt::join(listed, ", "), gpus_in_sight(site));
  }
  return listed[place];
}

int chosen_id(const std::string& word, int rank, const RankInfo& site) {
  const Args names = physical_names(site);
  for (int id = 0; id < std::ssize(names); ++id) {
    if (names[id] == word || (word.starts_with("GPU-") && site.gpus[id].starts_with(word)))
      return id;
  }
  fail("the launcher chose physical GPU {} for rank {}, which sees {}. Give --include those.", word,
       rank, gpus_in_sight(site));
}

GpuAssignment placement_of(const std::vector<int>& ids, const std::vector<RankInfo>& sites,
                           bool may_share) {
  GpuAssignment placement{ids};
  std::map<std::string, int> rank_on_gpu;
  for (int rank = 0; rank < std::ssize(sites); ++rank) {
    const RankInfo& site = sites[rank];
    const int id = ids[rank];
    const auto [holder, is_first] = rank_on_gpu.emplace(site.gpus[id], rank);
    if (!is_first && !may_share) {
      fail(
          "ranks {0} and {1} would share GPU {2}, {3}, of {4}. Start one rank for each GPU (under "
          "Slurm, match --gres to the tasks) or, to share it, list it twice: --gpu {2},{2}.",
          holder->second, rank, id, site.gpus[id], gpus_in_sight(site));
    }
    placement.shared |= !is_first;
    placement.hides_peers |= std::ranges::any_of(sites, [&](const RankInfo& other) {
      return other.host == site.host && std::ranges::count(other.gpus, site.gpus[id]) == 0;
    });
  }
  return placement;
}

std::string unused_ids_warning(Index listed, const std::vector<RankInfo>& sites,
                               const std::string& command) {
  const std::vector<int> locals = local_ranks(sites);
  const Index hosts = std::ranges::count(locals, 0);
  const bool by_rank = listed >= std::ssize(sites);
  const Index used = by_rank ? std::ssize(sites) : std::ranges::max(locals) + 1;
  if (listed <= used) return "";
  return fmt::format(
      "{} are listed, but {} has {}, and a rank takes one. To use them all, run: mpirun -np {} "
      "--bind-to none {}{}",
      counted(listed, "GPU"), by_rank ? "the job" : "a host", counted(used, "rank"),
      by_rank ? listed : listed * hosts, hosts > 1 ? "--hostfile FILE " : "", command);
}

}  // namespace

GpuAssignment place_on_gpus(const std::vector<int>& listed, const std::vector<RankInfo>& sites,
                            const std::string& command) {
  if (!listed.empty() && has_a_gpu_per_task(sites)) {
    GpuAssignment placement = place_on_gpus({}, sites);
    placement.warning = fmt::format("Each rank is bound to one GPU, so the list [{}] is not used.",
                                    fmt::join(listed, ", "));
    return placement;
  }
  std::vector<int> ids = local_ranks(sites);
  for (int rank = 0; rank < std::ssize(sites); ++rank) {
    ids[rank] = listed.empty() ? unlisted_id(rank, ids[rank], sites[rank])
                               : listed_id(listed, rank, ids[rank], sites);
  }
  GpuAssignment placement = placement_of(ids, sites, !listed.empty());
  placement.warning = unused_ids_warning(std::ssize(listed), sites, command);
  return placement;
}

GpuAssignment place_as_chosen(const std::vector<std::string>& chosen,
                              const std::vector<RankInfo>& sites) {
  if (chosen == Args{kAnyGpu}) return place_on_gpus({}, sites);
  if (chosen.size() != sites.size()) {
    fail(
        "{} names {}, but the job has {}. Unset it or, if the launcher set it, give that the "
        "mpirun of this program's MPI as --starter.",
        kChosenGpus, counted(std::ssize(chosen), "GPU"), counted(std::ssize(sites), "rank"));
  }
  std::vector<int> ids = local_ranks(sites);
  for (int rank = 0; rank < std::ssize(sites); ++rank) {
    ids[rank] = chosen[rank] == kAnyGpu ? unlisted_id(rank, ids[rank], sites[rank])
                                        : chosen_id(chosen[rank], rank, sites[rank]);
  }
  return placement_of(ids, sites, false);
}

int thread_count(int rank, const std::vector<RankInfo>& sites) {
  const RankInfo& own = sites[rank];
  const auto sharers = std::ranges::count_if(sites, [&](const RankInfo& other) {
    return other.host == own.host && (other.cores & own.cores).any();
  });
  return static_cast<int>(std::max<Index>(1, own.cores.count() / std::max<Index>(sharers, 1)));
}

int loader_thread_count(int rank, const std::vector<RankInfo>& sites, bool on_gpu) {
  return std::clamp(thread_count(rank, sites) - (on_gpu ? 1 : 0), 1, 32);
}

bool is_needlessly_pinned(int rank, const std::vector<RankInfo>& sites, int host_cores) {
  const RankInfo& own = sites[rank];
  return own.cores.count() == 1 &&
         host_cores >= 2 * std::ranges::count(sites, own.host, &RankInfo::host);
}

}  // namespace lockstep::inline distributed
