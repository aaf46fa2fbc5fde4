// Running a kernel over a grid of blocks.
#pragma once

#include "simulator/ptx/module.h"
#include "simulator/streams.h"

namespace lockstep::simulator::ptx {

// Along x, y and z.
using Extents = std::array<Index, 3>;

// `arguments` points to each of the kernel's arguments. Throws Fault for a shape past CUDA's
// limits.
void launch(Kernel& kernel, Extents grid, Extents block, void** arguments, Stream& stream);

}  // namespace lockstep::simulator::ptx
