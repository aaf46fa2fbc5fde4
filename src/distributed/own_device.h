// The device of a rank that sums nothing with the others, and so opens it by itself.
#pragma once

#include <optional>

#include "distributed/context.h"

namespace lockstep::inline distributed {

struct OwnDevice {
  std::optional<int> gpu;
  int threads = 1;  // If it is the CPU.
  int loader_threads = 1;
  Index memory_bytes = 0;  // What its GPU has free, or its share of what the host's limits leave.
};

// Chooses and logs as take_device does. All ranks call this together.
OwnDevice choose_own_device(ProcessGroup& world, const DeviceRequest& request);

}  // namespace lockstep::inline distributed
