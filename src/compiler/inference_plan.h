// A deploy net as it will run, before any of its weights is read: only the layers that its outputs
// need, with each batch norm and scale folded into the layer before it.
#pragma once

#include "compiler/net_info.h"
#include "compiler/rewrites.h"
#include "lockstep/model.h"

namespace lockstep::inline compiler {

struct DeployLayer {
  LayerDescription description;
  int original;             // Its index in the original net.
  std::vector<int> folded;  // The indices of the original layers that it has absorbed.
  Shapes tops;
  double cost = 0;  // In multiply-adds, or what takes as long.
  Index weights = 0;
};

struct InferencePlan {
  NetInfo original;
  Shapes inputs;
  BlobNames outputs;
  std::vector<DeployLayer> layers;  // Without Input layers.
};

// `net` has been through select_layers. Without outputs, it takes the blobs that no layer reads.
InferencePlan plan_inference(NetDescription net, const std::vector<std::string>& outputs);

}  // namespace lockstep::inline compiler
