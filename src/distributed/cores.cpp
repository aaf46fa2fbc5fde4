#include "distributed/cores.h"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <fstream>
#include <set>

#include "core/resource_limits.h"
#include "core/text.h"

namespace lockstep::inline distributed {

CoreSet own_cores() {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  sched_getaffinity(0, sizeof mask, &mask);
  CoreSet cores;
  for (std::size_t core = 0; core < cores.size(); ++core) cores[core] = CPU_ISSET(core, &mask);
  return cores;
}

int online_cores() { return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)); }

int physical_cores(const CoreSet& cpus) {
  std::set<std::string> cores;
  for (std::size_t cpu = 0; cpu < cpus.size(); ++cpu) {
    if (!cpus[cpu]) continue;
    std::string siblings;
    std::ifstream(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >>
        siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

int threads_within_shared_quotas(ProcessGroup& world, const std::filesystem::path& root) {
  std::vector<CpuQuota> quotas = cpu_quotas(root);
  const auto pool_of = [](const CpuQuota& quota) { return host_name() + ' ' + quota.pool; };
  std::string own_pools;
  for (const CpuQuota& quota : quotas) own_pools += pool_of(quota) + '\n';
  std::multiset<std::string> pools;
  for (const std::string& lines : world.all_gather(own_pools)) {
    for (const std::string& pool : split_at(lines, '\n')) pools.insert(pool);
  }
  for (CpuQuota& quota : quotas) quota.cores /= static_cast<double>(pools.count(pool_of(quota)));
  return threads_within(quotas);
}

}  // namespace lockstep::inline distributed
