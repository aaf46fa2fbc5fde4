// Hostfiles, and the selections of --include and --exclude.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::launcher {

constexpr int kMaxSlots = 4096;  // For one host.

struct ClusterHost {
  std::string name;
  int slots = 0;  // 0 stands for one slot for each GPU.
};

// Throws Error for a name that mpirun, ssh or a shell could take for anything else.
void check_host_name(std::string_view name);

// Reads the files of Open MPI, DeepSpeed, MPICH and PBS. `path` is for messages.
std::vector<ClusterHost> parse_hostfile(std::string_view text, const std::string& path);

struct SelectedGpus {
  std::string host;
  std::set<int> gpus;  // Physical numbers. An empty set stands for the whole host.
};

// Parses DeepSpeed's syntax, such as "a@b:2,3".
std::vector<SelectedGpus> parse_selection(std::string_view text);

}  // namespace lockstep::launcher
