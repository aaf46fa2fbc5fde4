// Gives this process its device, and connects that to the devices of the other ranks.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/gpu_backend.h"
#include "distributed/process_group.h"

namespace lockstep::inline distributed {

struct DeviceRequest {
  enum class Mode { Any, Cpu, Gpu };

  Mode mode = Mode::Any;
  std::vector<int> ids;
  std::string origin;  // What asked for this, for messages: "--gpu", "solver.prototxt:12".
  bool all = false;    // Every visible GPU, in place of `ids`.
};

struct Context {
  ProcessGroup& world;
  std::unique_ptr<Device> device;
  std::unique_ptr<Collectives> collectives;  // Null for one rank.
  int loader_threads = 1;
  // LOCKSTEP_MEMORY_LIMIT, or else what its GPU had free. memory_share.h has the host's limits.
  Index memory_bytes = std::numeric_limits<Index>::max();
  int cpu_threads = 0;  // That compute, if its device is the CPU.
};

// All ranks call these together. The first logs the table. The launcher's choice of GPUs replaces
// the request's ids.
Context take_device(ProcessGroup& world, const DeviceRequest& request);
// Lines that say who took what.
std::vector<std::string> rank_table(const Context& context);

}  // namespace lockstep::inline distributed
