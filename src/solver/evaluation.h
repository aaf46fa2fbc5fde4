// Running a net forward over many batches, and averaging its outputs.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "net/net_runner.h"

namespace lockstep::inline solver {

struct Evaluation {
  std::vector<Output> outputs;
  float loss = 0;
};

// Returns whether to go on.
using BatchObserver = std::function<bool(int batch, const std::vector<Output>&)>;

// Without `batches`, it takes one epoch of a net that is set to whole_epochs. A mean or a metric
// is that of all the samples, however the batches cut them. For any other output, each batch counts
// by its number of samples.
Evaluation evaluate(NetRunner& runner, std::optional<int> batches,
                    const BatchObserver& observer = nullptr);

// Higher for a better result: the net's first accuracy or mean IoU, or else minus its loss.
float score_of(const Evaluation& result, const Net& net);

}  // namespace lockstep::inline solver
