// How a layer that runs on the host takes part in a graph.
#pragma once

#include <optional>

#include "layers/host_layer.h"

namespace lockstep::inline compiler {

// A host layer in its net. Its forward runs between programs, since its tops' shapes are known only
// afterwards. Its backward is a step of a program.
struct HostStep {
  std::unique_ptr<HostLayer> layer;
  std::vector<float> loss_weights;  // One for each top.
  std::vector<bool> wanted;         // Whether each bottom needs a gradient.

  // The arguments and results of the layer's last calls.
  std::optional<std::vector<Shape>> bottom_shapes;
  std::vector<Shape> top_shapes;
  std::vector<Tensor> parameters;
  std::vector<Tensor> gradients;  // Empty until a backward has followed the last forward.

  bool replays = false;  // Whether a backward pass takes those gradients, if there are any.
};

struct HostResults {
  Values tops;
  // A zero. Added to the loss, it makes the layer's backward run even if no top has a gradient, as
  // force_backward asks. It is empty if no bottom or parameter needs a gradient.
  Value zero_loss;
};

// Returns `tops` as values whose gradients the layer turns into those of its bottoms and
// parameters.
HostResults with_host_gradient(HostStep& step, const Values& tops, const Values& bottoms,
                               const Values& parameters);

}  // namespace lockstep::inline compiler
