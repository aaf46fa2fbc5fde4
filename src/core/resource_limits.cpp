#include "core/resource_limits.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <limits>
#include <sstream>

#include "core/error.h"
#include "core/text.h"

namespace lockstep::inline core {
namespace {

// The files in which a version of cgroups keeps a group's limits, and the lines of its memory.stat
// that count what the group and those below it cannot give back.
struct CgroupFiles {
  std::vector<const char*> limits;
  std::vector<const char*> uses;
};

// Returns nothing if the file is missing, or says "max".
std::optional<Index> sole_number_in(const std::filesystem::path& file) {
  Index number = 0;
  return std::ifstream(file) >> number ? std::optional(number) : std::nullopt;
}

// The number on the line that starts with this word.
std::optional<Index> labelled_number(const std::filesystem::path& file, std::string_view label) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    std::string word;
    Index number = 0;
    if (std::istringstream(line) >> word >> number && word == label) return number;
  }
  return std::nullopt;
}

Index process_status_bytes(const std::filesystem::path& root, std::string_view label) {
  return labelled_number(root / "proc/self/status", label).value_or(0) << 10;
}

std::optional<Index> soft_limit_of(int resource) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > std::numeric_limits<Index>::max())
    return std::nullopt;
  return static_cast<Index>(limit.rlim_cur);
}

struct Cgroup {
  std::filesystem::path name;  // Relative to the mount point.
  std::filesystem::path folder;
  bool is_first_version;
  std::string pool;
};

// This process's cgroup and all groups above it, in each hierarchy that may have the controller. A
// container may see its own group at the mount point, and none of the folders that /proc names.
std::vector<Cgroup> own_cgroups(const std::filesystem::path& root, const char* controller) {
  std::vector<Cgroup> groups;
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    if (!controllers.empty() && std::ranges::count(comma_list(controllers), controller) == 0)
      continue;
    std::filesystem::path mount = root / "sys/fs/cgroup" / controllers;
    // /proc may say cpuacct,cpu of the folder cpu,cpuacct. Each controller has a link to it.
    if (std::error_code ignored; !controllers.empty() && !exists(mount, ignored))
      mount.replace_filename(controller);
    for (auto name = std::filesystem::path(path).lexically_normal().relative_path();;
         name = name.parent_path()) {
      if (struct stat identity{}; stat((mount / name).c_str(), &identity) == 0) {
        groups.push_back({name, mount / name, !controllers.empty(),
                          fmt::format("cgroup {}:{}", identity.st_dev, identity.st_ino)});
      }
      if (name.empty()) break;
    }
  }
  return groups;
}

std::optional<MemoryLimit> memory_limit_of(const Cgroup& group, Index machine_bytes) {
  const CgroupFiles files =
      group.is_first_version ? CgroupFiles{{"memory.limit_in_bytes"}, {"total_rss", "total_shmem"}}
                             : CgroupFiles{{"memory.max", "memory.high"}, {"anon", "shmem"}};
  const std::filesystem::path statistics = group.folder / "memory.stat";
  Index bytes = machine_bytes;
  for (const char* name : files.limits)
    bytes = std::min(bytes, sole_number_in(group.folder / name).value_or(bytes));
  if (group.name.empty()) {  // Version 1 also tells of the groups above a container's own.
    bytes =
        std::min(bytes, labelled_number(statistics, "hierarchical_memory_limit").value_or(bytes));
  }
  if (bytes == machine_bytes) return std::nullopt;
  Index used = 0;
  for (const char* label : files.uses) used += labelled_number(statistics, label).value_or(0);
  return MemoryLimit{
      fmt::format("the cgroup /{} (Slurm's --mem, or Docker's --memory)", group.name.string()),
      bytes, used, group.pool};
}

// A group without a quota has -1 in version 1, and "max" in version 2.
std::optional<CpuQuota> cpu_quota_of(const Cgroup& group) {
  Index microseconds = 0;
  Index period = 0;
  if (group.is_first_version) {
    microseconds = sole_number_in(group.folder / "cpu.cfs_quota_us").value_or(0);
    period = sole_number_in(group.folder / "cpu.cfs_period_us").value_or(0);
  } else {
    std::ifstream(group.folder / "cpu.max") >> microseconds >> period;
  }
  if (microseconds <= 0 || period <= 0) return std::nullopt;
  return CpuQuota{static_cast<double>(microseconds) / static_cast<double>(period), group.pool};
}

}  // namespace

Index resident_bytes(const std::filesystem::path& root) {
  return process_status_bytes(root, "RssAnon:");
}

std::vector<MemoryLimit> memory_limits(const std::filesystem::path& root) {
  const Index machine_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  const Index resident = resident_bytes(root);
  // Other programs' memory does not count against the machine's limit: it may be freed or swapped
  // out.
  std::vector<MemoryLimit> limits{{"this machine", machine_bytes, resident, "machine"}};
  for (const Cgroup& group : own_cgroups(root, "memory")) {
    std::optional<MemoryLimit> limit = memory_limit_of(group, machine_bytes);
    if (!limit) continue;
    limit->used = std::max(limit->used, resident);
    limits.push_back(std::move(*limit));
  }
  if (const auto bytes = soft_limit_of(RLIMIT_AS))
    limits.push_back({"ulimit -v", *bytes, process_status_bytes(root, "VmSize:")});
  if (const auto bytes = soft_limit_of(RLIMIT_DATA))
    limits.push_back({"ulimit -d", *bytes, process_status_bytes(root, "VmData:")});
  return limits;
}

MemoryLimit tightest_memory_limit() {
  return std::ranges::min(memory_limits(), {}, &MemoryLimit::room);
}

void require_host_memory(Index bytes) {
  if (bytes < kLeastCheckedBytes || bytes <= tightest_memory_limit().room()) return;
  malloc_trim(0);  // What has been freed may still count as used.
  const MemoryLimit limit = tightest_memory_limit();
  if (bytes > limit.room()) fail_for_lack_of_memory(bytes, limit.name, limit.room());
}

void fail_for_lack_of_memory(Index bytes, const std::string& limit, Index room) {
  fail(
      "the host cannot provide {} MiB of memory: {} leaves {} MiB. Give the job more memory, or "
      "use a smaller batch or net.",
      bytes >> 20, limit, std::max<Index>(room, 0) >> 20);
}

std::vector<CpuQuota> cpu_quotas(const std::filesystem::path& root) {
  std::vector<CpuQuota> quotas;
  for (const Cgroup& group : own_cgroups(root, "cpu")) {
    if (const auto quota = cpu_quota_of(group)) quotas.push_back(*quota);
  }
  return quotas;
}

int threads_within(const std::vector<CpuQuota>& quotas) {
  double cores = std::numeric_limits<int>::max();
  for (const CpuQuota& quota : quotas) cores = std::min(cores, quota.cores);
  return std::max(static_cast<int>(cores), 1);
}

Index thread_stack_bytes() {
  pthread_attr_t defaults;
  std::size_t bytes = 0;
  pthread_attr_init(&defaults);
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_destroy(&defaults);
  return static_cast<Index>(bytes);
}

void conserve_address_space() {
  if (!soft_limit_of(RLIMIT_AS) && !soft_limit_of(RLIMIT_DATA)) return;
  constexpr int kLargestInHeap = 2 << 20;
  mallopt(M_MMAP_THRESHOLD, kLargestInHeap);
  mallopt(M_TRIM_THRESHOLD, 2 * kLargestInHeap);
  if (soft_limit_of(RLIMIT_AS)) mallopt(M_ARENA_MAX, 1);
}

std::optional<Index> file_size_limit() { return soft_limit_of(RLIMIT_FSIZE); }

void survive_file_size_limit() {
  struct sigaction action {};
  if (sigaction(SIGXFSZ, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) return;
  // Unlike SIG_IGN, a handler is not passed on to the programs that this one starts.
  action.sa_handler = [](int /*number*/) {};
  action.sa_flags = SA_RESTART;
  sigaction(SIGXFSZ, &action, nullptr);
}

}  // namespace lockstep::inline core
