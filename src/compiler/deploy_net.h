// Makes a deploy net out of any net: data layers become inputs, and losses and metrics go.
#pragma once

#include <optional>

#include "compiler/rewrites.h"

namespace lockstep::inline compiler {

enum class DeployStyle {
  // For the predictor, which has only samples to feed. All that needs labels goes. A loss is
  // replaced by the layer that gives its probabilities, such as a Softmax, with the top "prob".
  Probabilities,
  // For export. Whatever a loss or a metric judged is an output. Labels, and the tops of synthetic
  // and host layers, may be inputs.
  Predictions,
};

struct DeployInput {
  std::string name;
  std::optional<LayerDescription> layer;  // The one that gave it in the original net, if any did.
};

struct DeployNet {
  NetDescription net;                // Without the layers that gave its inputs.
  std::vector<DeployInput> inputs;   // Those that the outputs need, in the net's order.
  std::vector<std::string> outputs;  // May be empty, if nothing is left to compute.
};

// Reads a file's layers of the TEST phase.
NetDescription read_test_net(const std::string& path);

// Whether the layer is an Input or a data layer.
bool brings_samples(const proto::LayerParameter& layer);

// It opens no data set. Without `outputs`, it takes the blobs that no layer reads. The result may
// have layers that the outputs do not need, but none that would need another input.
DeployNet make_deploy_net(NetDescription net, std::vector<std::string> outputs, DeployStyle style);

}  // namespace lockstep::inline compiler
