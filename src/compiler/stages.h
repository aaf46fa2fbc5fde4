// Cuts a net into the stages of a pipeline.
#pragma once

#include <span>

#include "compiler/inference_plan.h"

namespace lockstep::inline compiler {

// A blob that a later stage needs is an input and an output of all stages on its way.
struct Stage {
  // `layers "conv1" to "res3d": 52% of the work, 1.4 million weights`.
  std::string summary(const InferencePlan& net) const;

  std::span<const DeployLayer> layers;
  Shapes inputs;
  Shapes outputs;
};

// The number of floats in blobs of these shapes.
Index total_count(const Shapes& shapes);

Stage whole_of(const InferencePlan& net);

// The stage as a net of its own, whose first layer is an Input.
NetDescription describe_stage(const InferencePlan& net, const Stage& stage);

// How many weights a device with this much free memory can take, beside their blobs.
Index weights_within(Index bytes, std::optional<Precision> precision);

struct StageRules {
  BlobNames inner_blobs;  // These cannot pass from one stage to the next.
  // Each layer's memory. If it is given, the stages balance memory as well as work.
  std::vector<double> bytes;
};

// The cuts are the layers that start the second and later of `count` stages. Without any, it takes
// the stages whose slowest is fastest, with at most `most_weights` each.
std::vector<Stage> choose_stages(const InferencePlan& net, int count,
                                 const std::vector<std::string>& cuts, Index most_weights,
                                 const StageRules& rules = {});

}  // namespace lockstep::inline compiler
