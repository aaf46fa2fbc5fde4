// Which GPU and how many threads each rank takes, as pure functions of what the ranks see.
#pragma once

#include <bitset>
#include <limits>
#include <string>
#include <vector>

namespace lockstep::inline distributed {

using CoreSet = std::bitset<1024>;

// The variable that holds the launcher's choice: for each rank a physical number, a UUID or
// kAnyGpu, with commas. One kAnyGpu stands for all ranks.
constexpr const char* kChosenGpus = "LOCKSTEP_GPUS";
constexpr const char* kAnyGpu = "any";

// What one rank sees.
struct RankInfo {
  std::string host;
  std::vector<std::string> gpus;  // Their UUIDs, by visible number.
  CoreSet cores;                  // Its affinity mask.
  std::string visible;            // Its CUDA_VISIBLE_DEVICES, if it has one.
  // The threads that its share of the CPU quotas allows.
  int quota_threads = std::numeric_limits<int>::max();
};

struct GpuAssignment {
  std::vector<int> ids;      // Visible numbers, by rank.
  bool shared = false;       // Whether some GPU has several ranks, which NCCL refuses.
  bool hides_peers = false;  // Whether some rank cannot see the GPU of another on its host.
  std::string warning;
};

// A list with an entry for every rank is indexed by rank, a shorter one by the rank on its host.
// Without a list, the ranks of a host take its GPUs in order. Throws Error if that cannot be done.
// `command` is this program's, for the warning.
GpuAssignment place_on_gpus(const std::vector<int>& listed, const std::vector<RankInfo>& rank_infos,
                            const std::string& command = "...");

// Assigns the GPUs that the entries of kChosenGpus name.
GpuAssignment place_as_chosen(const std::vector<std::string>& chosen,
                              const std::vector<RankInfo>& rank_infos);

// A rank's cores, divided among the ranks of its host that may run on them, within its quota.
int thread_count(int rank, const std::vector<RankInfo>& rank_infos);
// The threads that decode and augment a rank's samples: its cores, less one that drives a GPU.
int loader_thread_count(int rank, const std::vector<RankInfo>& rank_infos, bool on_gpu);
// Whether the rank has one core, although its host has two or more for each rank.
bool is_needlessly_pinned(int rank, const std::vector<RankInfo>& rank_infos, int host_cores);

}  // namespace lockstep::inline distributed
