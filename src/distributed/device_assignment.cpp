#include "distributed/device_assignment.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/shell.h"

namespace lockstep::inline distributed {
namespace {

// What the machine calls each visible GPU: a physical number or a UUID.
Args physical_names(const RankInfo& info) {
  Args names = split_at(info.visible, ',');
  while (names.size() < info.gpus.size()) names.push_back(std::to_string(names.size()));
  names.resize(info.gpus.size());
  return names;
}

std::string visible_gpus(const RankInfo& info) {
  Args gpus;
  for (const std::string& name : physical_names(info)) {
    gpus.push_back(
        fmt::format("visible {} ({}{})", gpus.size(), whole_number(name) ? "physical " : "", name));
  }
  return fmt::format("{} on {}: {}", counted(std::ssize(gpus), "GPU"), info.host,
                     fmt::join(gpus, ", "));
}

std::vector<int> local_ranks(const std::vector<RankInfo>& rank_infos) {
  std::map<std::string, int> ranks_on_host;
  std::vector<int> ranks;
  for (const RankInfo& info : rank_infos) ranks.push_back(ranks_on_host[info.host]++);
  return ranks;
}

// Whether a scheduler shows each of a host's several ranks one GPU, and each another.
bool has_a_gpu_per_task(const std::vector<RankInfo>& rank_infos) {
  std::map<std::string, int> viewers;
  for (const RankInfo& info : rank_infos) {
    if (info.gpus.size() != 1 || ++viewers[info.gpus[0]] > 1) return false;
  }
  return std::ranges::max(local_ranks(rank_infos)) > 0;
}

int unlisted_id(int rank, int local_rank, const RankInfo& info) {
  if (info.gpus.size() == 1) return 0;
  if (local_rank < std::ssize(info.gpus)) return local_rank;
  fail(
      "rank {} would take GPU {}, but sees {}. Start fewer ranks, or share GPUs by listing them: "
      "mpirun ... --gpu 0,1,0,1.",
      rank, local_rank, visible_gpus(info));
}

int listed_id(const std::vector<int>& listed, int rank, int local_rank,
              const std::vector<RankInfo>& rank_infos) {
  const RankInfo& info = rank_infos[rank];
  const int place = listed.size() >= rank_infos.size() ? rank : local_rank;
  if (place >= std::ssize(listed)) {
    fail(
        "{} has {}, but the list of GPUs is [{}], and it sees {}. Give device_id or --gpu an id "
        "for each rank; to share a GPU, list it twice.",
        info.host, counted(std::ranges::count(rank_infos, info.host, &RankInfo::host), "rank"),
        fmt::join(listed, ", "), visible_gpus(info));
  }
  if (listed[place] < 0 || listed[place] >= std::ssize(info.gpus)) {
    fail(
        "rank {} would take GPU {} of the list [{}], but sees {}. Give device_id or --gpu visible "
        "numbers, which count from 0 within CUDA_VISIBLE_DEVICES.",
        rank, listed[place], fmt::join(listed, ", "), visible_gpus(info));
  }
  return listed[place];
}

int chosen_id(const std::string& word, int rank, const RankInfo& info) {
  const Args names = physical_names(info);
  for (int id = 0; id < std::ssize(names); ++id) {
    if (names[id] == word || (word.starts_with("GPU-") && info.gpus[id].starts_with(word)))
      return id;
  }
  fail("the launcher chose physical GPU {} for rank {}, which sees {}. Give --include those.", word,
       rank, visible_gpus(info));
}

GpuAssignment assignment_of(const std::vector<int>& ids, const std::vector<RankInfo>& rank_infos,
                            bool may_share) {
  GpuAssignment assignment{ids};
  std::map<std::string, int> rank_on_gpu;
  for (int rank = 0; rank < std::ssize(rank_infos); ++rank) {
    const RankInfo& info = rank_infos[rank];
    const int id = ids[rank];
    const auto [holder, is_first] = rank_on_gpu.emplace(info.gpus[id], rank);
    if (!is_first && !may_share) {
      fail(
          "ranks {0} and {1} would share GPU {2}, {3}, of {4}. Start one rank for each GPU (under "
          "Slurm, match --gres to the tasks) or, to share it, list it twice: --gpu {2},{2}.",
          holder->second, rank, id, info.gpus[id], visible_gpus(info));
    }
    assignment.shared |= !is_first;
    assignment.hides_peers |= std::ranges::any_of(rank_infos, [&](const RankInfo& other) {
      return other.host == info.host && std::ranges::count(other.gpus, info.gpus[id]) == 0;
    });
  }
  return assignment;
}

std::string unused_ids_warning(Index listed, const std::vector<RankInfo>& rank_infos,
                               const std::string& command) {
  const std::vector<int> locals = local_ranks(rank_infos);
  const Index hosts = std::ranges::count(locals, 0);
  const bool by_rank = listed >= std::ssize(rank_infos);
  const Index used = by_rank ? std::ssize(rank_infos) : std::ranges::max(locals) + 1;
  if (listed <= used) return "";
  return fmt::format(
      "{} are listed, but {} has {}, and a rank takes one. To use them all, run: mpirun -np {} "
      "--bind-to none {}{}",
      counted(listed, "GPU"), by_rank ? "the job" : "a host", counted(used, "rank"),
      by_rank ? listed : listed * hosts, hosts > 1 ? "--hostfile FILE " : "", command);
}

}  // namespace

GpuAssignment place_on_gpus(const std::vector<int>& listed, const std::vector<RankInfo>& rank_infos,
                            const std::string& command) {
  if (!listed.empty() && has_a_gpu_per_task(rank_infos)) {
    GpuAssignment assignment = place_on_gpus({}, rank_infos);
    assignment.warning = fmt::format("Each rank is bound to one GPU, so the list [{}] is not used.",
                                     fmt::join(listed, ", "));
    return assignment;
  }
  std::vector<int> ids = local_ranks(rank_infos);
  for (int rank = 0; rank < std::ssize(rank_infos); ++rank) {
    ids[rank] = listed.empty() ? unlisted_id(rank, ids[rank], rank_infos[rank])
                               : listed_id(listed, rank, ids[rank], rank_infos);
  }
  GpuAssignment assignment = assignment_of(ids, rank_infos, !listed.empty());
  assignment.warning = unused_ids_warning(std::ssize(listed), rank_infos, command);
  return assignment;
}

GpuAssignment place_as_chosen(const std::vector<std::string>& chosen,
                              const std::vector<RankInfo>& rank_infos) {
  if (chosen == Args{kAnyGpu}) return place_on_gpus({}, rank_infos);
  if (chosen.size() != rank_infos.size()) {
    fail(
        "{} names {}, but the job has {}. Unset it or, if the launcher set it, give that the "
        "mpirun of this program's MPI as --starter.",
        kChosenGpus, counted(std::ssize(chosen), "GPU"), counted(std::ssize(rank_infos), "rank"));
  }
  std::vector<int> ids = local_ranks(rank_infos);
  for (int rank = 0; rank < std::ssize(rank_infos); ++rank) {
    ids[rank] = chosen[rank] == kAnyGpu ? unlisted_id(rank, ids[rank], rank_infos[rank])
                                        : chosen_id(chosen[rank], rank, rank_infos[rank]);
  }
  return assignment_of(ids, rank_infos, false);
}

int thread_count(int rank, const std::vector<RankInfo>& rank_infos) {
  const RankInfo& own = rank_infos[rank];
  const auto sharers = std::ranges::count_if(rank_infos, [&](const RankInfo& other) {
    return other.host == own.host && (other.cores & own.cores).any();
  });
  const Index share = static_cast<Index>(own.cores.count()) / std::max<Index>(sharers, 1);
  return static_cast<int>(std::clamp<Index>(share, 1, own.quota_threads));
}

int loader_thread_count(int rank, const std::vector<RankInfo>& rank_infos, bool on_gpu) {
  return std::clamp(thread_count(rank, rank_infos) - (on_gpu ? 1 : 0), 1, 32);
}

bool is_needlessly_pinned(int rank, const std::vector<RankInfo>& rank_infos, int host_cores) {
  const RankInfo& own = rank_infos[rank];
  return own.cores.count() == 1 && own.quota_threads > 1 &&
         host_cores >= 2 * std::ranges::count(rank_infos, own.host, &RankInfo::host);
}

}  // namespace lockstep::inline distributed
