// Kernels whose answers are known exactly, for testing the skeletons and the simulator.
#pragma once

#include <memory>

#include "device/cuda/geometry.h"
#include "device/stream.h"

namespace lockstep::cuda {

using Probe = std::unique_ptr<Routine>;

// y += x, so an element that is visited twice is as wrong as one that is missed.
Probe add_into(const float* x, float* y, Domain domain, GridBudget budget = {},
               bool takes_packs = true);

// Combines x, and x + x as a second term. It adds to `results`, for the same reason.
using TwoTotals = std::array<double, 2>;
Probe two_terms(Skeleton over, bool sums, const float* x, TwoTotals* results, Domain domain,
                GridBudget budget);

// What a kernel that touches no array has seen of its indices. Each flag is set to 1.
struct Reach {
  int last_row;
  int last_column;
  int outside;
};
Probe scout(Skeleton skeleton, Reach* reach, Domain domain, GridBudget budget);

enum class Mistake {
  MisalignedPack,      // Loads x[1] to x[4] as one.
  DivergentBarrier,    // Only the first half of a block's threads meet.
  ReadOfNeighbour,     // x[i] = x[i + 1], in place.
  RivalStores,         // Each thread writes its own number to x[0].
  SameFlag,            // Each thread writes 1 to x[0], which is no mistake.
  UnwrittenShared,     // Reads shared memory that no thread wrote.
  UnknownInstruction,  // One that the simulator lacks.
  None,
};

// `x` has an element for each thread, and one more.
void launch_mistake(Mistake mistake, LaunchShape shape, float* x, Stream& stream);

}  // namespace lockstep::cuda
