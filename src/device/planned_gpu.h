// A GPU that is not there, to plan memory for.
#pragma once

#include "device/device.h"

namespace lockstep::inline device {

// What a plan leaves of a card for the driver, NCCL and the libraries' workspaces.
inline constexpr Index kPlannedGpuReserveBytes = Index{3} << 29;

// It supports what an Ampere or a later GPU does, and its routines do nothing. `host` gives it the
// streams and the few bytes that planning takes.
std::unique_ptr<Device> make_planned_gpu(std::unique_ptr<Device> host);

}  // namespace lockstep::inline device
