// How the ranks of a host divide the memory that its limits leave. All ranks make each call
// together.
#pragma once

#include <filesystem>
#include <string>

#include "distributed/process_group.h"

namespace lockstep::inline distributed {

// What a rank is yet to take of its host.
struct MemoryDemand {
  Index bytes = 0;
  Index threads = 0;
};

struct SpareMemory {
  // This rank's equal part of what is left once every rank has its demand. Negative for a lack.
  Index bytes;
  std::string limit;  // The name of the tightest one, and how many ranks share it.
};

// `root` is the folder that holds proc and sys.
SpareMemory spare_host_memory(ProcessGroup& world, MemoryDemand demand,
                              const std::filesystem::path& root = "/");

// Throws Error unless all ranks can take this much more, which must be the same on all of them.
void require_host_memory(ProcessGroup& world, Index bytes);

}  // namespace lockstep::inline distributed
