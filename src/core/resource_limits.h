// What the system lets this process take: the limits of the machine, of cgroups and of ulimit.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/shape.h"

namespace lockstep::inline core {

struct MemoryLimit {
  Index room() const { return bytes - used; }

  std::string name;  // For messages: "this machine", "ulimit -v".
  Index bytes;
  Index used;  // Without the file cache, which the system can reclaim.
  // Equal in all processes of a host that share the limit. Empty if only this process has it.
  std::string pool;
};

// The limits that hold now, with the machine's first. `root` is the folder that holds proc and sys.
std::vector<MemoryLimit> memory_limits(const std::filesystem::path& root = "/");
MemoryLimit tightest_memory_limit();
// The memory that this process has written to, and so takes from each of its pools.
Index resident_bytes(const std::filesystem::path& root = "/");

// Smaller allocations are not checked, since reading the limits would take longer than filling
// them.
inline constexpr Index kLeastCheckedBytes = 16 << 20;

// Throws Error unless this process can take that much more. The system would promise it all the
// same, and kill the process when it is used.
void require_host_memory(Index bytes);
[[noreturn]] void fail_for_lack_of_memory(Index bytes, const std::string& limit, Index room);

// A cgroup's limit on processor time, such as Docker's --cpus.
struct CpuQuota {
  double cores;      // How many it can keep busy.
  std::string pool;  // Equal in all processes of a host that share the quota.
};

// The quotas of this process's cgroup and of all groups above it.
std::vector<CpuQuota> cpu_quotas(const std::filesystem::path& root = "/");
// How many threads all of the quotas can keep busy, and at least one. It rounds down, since a group
// that exceeds its quota is stopped for the rest of each period.
int threads_within(const std::vector<CpuQuota>& quotas);

// How much a new thread counts against ulimit's limits, which include memory that is never touched.
Index thread_stack_bytes();
// Under those limits, keeps malloc from holding on to large arrays that were freed, and from
// reserving another 64 MiB for each new thread.
void conserve_address_space();

// The limit of ulimit -f in bytes, if there is one.
std::optional<Index> file_size_limit();
// Makes a write past that limit fail like any other, in place of killing the process. A handler
// that the program has set for SIGXFSZ stays.
void survive_file_size_limit();

}  // namespace lockstep::inline core
