#include "distributed/memory_share.h"

#include <malloc.h>

#include <algorithm>

#include "core/error.h"
#include "core/resource_limits.h"
#include "core/shell.h"

namespace lockstep::inline distributed {
namespace {

struct MemoryClaim {
  Index resident;
  Index demanded;
};

std::string pool_on_this_host(const MemoryLimit& limit) { return host_name() + ' ' + limit.pool; }

// `pools` and `claims` are by rank.
MemoryHeadroom spare_in_pool(const MemoryLimit& limit, const std::vector<std::string>& pools,
                             const std::vector<MemoryClaim>& claims) {
  MemoryClaim sum{};
  Index sharers = 0;
  for (std::size_t rank = 0; rank < claims.size(); ++rank) {
    if (std::ranges::count(split_at(pools[rank], '\n'), pool_on_this_host(limit)) == 0) continue;
    sum = {sum.resident + claims[rank].resident, sum.demanded + claims[rank].demanded};
    ++sharers;
  }
  return {
      (limit.bytes - std::max(limit.used, sum.resident) - sum.demanded) / sharers,
      sharers == 1 ? limit.name : fmt::format("{}, which {} ranks share,", limit.name, sharers)};
}

}  // namespace

MemoryHeadroom spare_host_memory(ProcessGroup& world, MemoryDemand demand,
                                 const std::filesystem::path& root) {
  malloc_trim(0);   // What has been freed may still count as used.
  world.barrier();  // No rank is taking memory while the others measure it.
  const std::vector<MemoryLimit> limits = memory_limits(root);
  std::string own_pools;
  for (const MemoryLimit& limit : limits) own_pools += pool_on_this_host(limit) + '\n';
  const auto pools = world.all_gather(own_pools);
  const auto claims = all_gather(world, MemoryClaim{resident_bytes(root), demand.bytes});

  const Index addresses = demand.bytes + demand.threads * thread_stack_bytes();
  std::vector<MemoryHeadroom> spares;
  for (const MemoryLimit& limit : limits) {
    spares.push_back(limit.pool.empty() ? MemoryHeadroom{limit.room() - addresses, limit.name}
                                        : spare_in_pool(limit, pools, claims));
  }
  return std::ranges::min(spares, {}, &MemoryHeadroom::bytes);
}

void require_host_memory(ProcessGroup& world, Index bytes) {
  if (bytes < kLeastCheckedBytes) return;
  const MemoryHeadroom spare = spare_host_memory(world, {bytes});
  if (spare.bytes < 0) fail_for_lack_of_memory(bytes, spare.limit, bytes + spare.bytes);
}

}  // namespace lockstep::inline distributed
