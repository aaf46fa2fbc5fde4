// Running a net forward over many batches, and averaging its outputs.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "net/net.h"

namespace lockstep {

struct Evaluation {
  std::vector<Output> outputs;
  float loss = 0;
};

using BatchObserver = std::function<void(int batch, const std::vector<Output>&)>;

// Without `batches`, it takes one epoch of a net that is set to whole_epochs. Each batch counts by
// its number of samples.
Evaluation evaluate(Net& net, std::optional<int> batches, const BatchObserver& observer = nullptr);

}  // namespace lockstep
