// The second launch of a fusion whose blocks each have only a part of the totals.
#pragma once

#include <memory>

#include "device/device.h"
#include "kernels/skeleton.h"

namespace lockstep::cuda {

// The routine's workspace is the one in which the fusion's kernel has left `parts` for each
// ReduceRows.
std::unique_ptr<Routine> plan_totals(const Fusion& fusion, Domain parts);

}  // namespace lockstep::cuda
