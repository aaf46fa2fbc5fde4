// A CPU device that refuses large allocations, so that no net can endanger the machine.
#pragma once

#include "core/error.h"
#include "support/devices.h"
#include "support/forwarding_device.h"

namespace lockstep::test {

class SmallDevice final : public ForwardingDevice {
 public:
  static constexpr Index kMostBytes = 16 << 20;

  Buffer allocate(Index bytes, Memory memory) override {
    if (bytes > kMostBytes) fail("the test's device cannot provide {} MiB.", bytes >> 20);
    return ForwardingDevice::allocate(bytes, memory);
  }
};

inline Context small_rank() { return {solo(), std::make_unique<SmallDevice>()}; }

}  // namespace lockstep::test
