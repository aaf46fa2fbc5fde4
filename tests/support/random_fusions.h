// Seeded random fusions, and what they should compute.
#pragma once

#include <cstddef>
#include <vector>

#include "device/device.h"
#include "device/fusion.h"

namespace lockstep::test {

// A fusion whose arrays are still on the host, and have no addresses.
struct FusionExample {
  // The memory around an array, which may have gaps between its elements.
  struct Storage {
    DataType type;
    Index offset;  // Of the array's first element.
    std::vector<float> values;
  };

  // Copies the arrays to `device`, runs the fusion, and returns what each storage then holds.
  std::vector<std::vector<double>> run(Device& device) const;

  Fusion fusion;
  std::vector<Storage> storages;  // One for each array.
};

// The same seed gives the same instructions and layouts for any extents.
FusionExample random_fusion(unsigned seed, const std::vector<Index>& extents, int row_axes);

// An exact result, and how far from it FP32 arithmetic may land.
struct Bounded {
  double value = 0;
  double error = 0;
};

// Evaluates the fusion an element at a time, in doubles. Returns what each storage should hold.
std::vector<std::vector<Bounded>> expected_results(const FusionExample& example);

}  // namespace lockstep::test
