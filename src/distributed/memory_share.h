// How the ranks of a host divide the memory that its limits leave. All ranks make each call
// together.
#pragma once

#include <filesystem>
#include <string>

#include "distributed/process_group.h"

namespace lockstep::inline distributed {

// The memory and the threads that a rank will still take on its host.
struct MemoryDemand {
  Index bytes = 0;
  Index threads = 0;
};

struct MemoryHeadroom {
  // This rank's equal part of what is left once every rank has its demand. Negative if memory is
  // short.
  Index bytes;
  std::string limit;  // The name of the tightest limit, and how many ranks share it.
};

// `root` is the folder that holds proc and sys.
MemoryHeadroom spare_host_memory(ProcessGroup& world, MemoryDemand demand,
                                 const std::filesystem::path& root = "/");

// Throws Error unless all ranks can take `bytes` more. All ranks must give the same number.
void require_host_memory(ProcessGroup& world, Index bytes);

}  // namespace lockstep::inline distributed
