// Cuts a net into the stages of a pipeline.
#pragma once

#include <limits>
#include <span>

#include "inference/blueprint.h"

namespace lockstep {

// A blob that a later stage needs is an input and an output of all stages on its way.
struct Stage {
  // `layers "conv1" to "res3d": 52% of the work, 1.4 million weights`.
  std::string summary(const Blueprint& net) const;

  std::span<const ServedLayer> layers;
  Shapes inputs;
  Shapes outputs;
};

Stage whole_of(const Blueprint& net);

// The cuts are the layers that start the second and later stages.
std::vector<Stage> cut_at(const Blueprint& net, const std::vector<std::string>& cuts);

// The `count` stages whose slowest is fastest, with at most this many weights each. Throws Error if
// there are none.
std::vector<Stage> cut_evenly(const Blueprint& net, int count,
                              Index most_weights = std::numeric_limits<Index>::max());

// How many weights a device with this much free memory can take, beside their blobs.
Index weights_within(Index bytes, std::optional<Precision> precision);

// cut_at() if there are cuts, which must then give `count` stages, and otherwise cut_evenly().
std::vector<Stage> choose_stages(const Blueprint& net, int count,
                                 const std::vector<std::string>& cuts, Index most_weights);

}  // namespace lockstep
