// Which GPU and how many threads each rank takes, as pure functions of what the ranks see.
#pragma once

#include <bitset>
#include <string>
#include <vector>

namespace lockstep {

using CoreSet = std::bitset<1024>;

// What one rank sees.
struct Site {
  std::string host;
  std::vector<std::string> gpus;  // Their UUIDs, by device id.
  CoreSet cores;                  // Its affinity mask.
};

struct GpuPlacement {
  std::vector<int> ids;  // By rank.
  bool shared = false;   // Whether some GPU has several ranks, which NCCL refuses.
  std::string warning;
};

// A list with an entry for every rank is indexed by rank, a shorter one by the rank on its host.
// Without a list, the ranks of a host take its GPUs in order. Throws Error if that cannot be done.
GpuPlacement place_on_gpus(const std::vector<int>& listed, const std::vector<Site>& sites);

// A rank's cores, divided among the ranks of its host that may run on them.
int thread_count(int rank, const std::vector<Site>& sites);

}  // namespace lockstep
