// A net as it is served, before any of its weights is on a device: only the layers that its outputs
// need, with each batch norm and scale folded into the layer before it.
#pragma once

#include <set>

#include "distributed/context.h"
#include "lockstep/model.h"
#include "net/net_graph.h"
#include "net/weight_file.h"

namespace lockstep::inline inference {

struct ServedLayer {
  LayerDescription description;
  int original;             // Its place in the net's description.
  std::vector<int> folded;  // The places of the layers that it stands for as well.
  Shapes tops;
  double cost = 0;  // In multiply-adds, or what takes as long.
  Index weights = 0;
};

// The file's layers of the TEST phase.
NetDescription read_deploy_net(const std::string& path);

class Blueprint {
 public:
  // `net` has been through select_layers. Without a weights file, its layers must hold their blobs.
  // Without outputs, it takes the blobs that no layer reads.
  Blueprint(NetDescription net, const std::string& weights_file,
            const std::vector<std::string>& outputs);

  const NetDescription& original() const { return parts_.description; }
  const Shapes& inputs() const { return inputs_; }
  const std::set<std::string>& outputs() const { return outputs_; }
  // Without Input layers.
  const std::vector<ServedLayer>& layers() const { return layers_; }

  // Throws Error if the file lacks them, unless a fixed filler gives them.
  std::vector<Tensor> read_weights(const ServedLayer& layer);
  // The same of a layer of the original net, with nothing folded in.
  std::vector<Tensor> read_original(int layer);

 private:
  void choose_layers(const NetGraph& outline);
  void fold_layers();
  std::vector<StoredBlob> stored_blobs(int layer);
  bool shares_weights(const ServedLayer& layer) const;
  bool is_affine(const ServedLayer& layer) const;

  // These two only serve to find shapes.
  Context host_;
  Executor executor_;
  NetParts parts_;

  // The layers that have each parameter, and as which of their blobs.
  std::vector<std::vector<std::pair<int, std::size_t>>> users_;
  std::optional<WeightFile> file_;
  Shapes inputs_;
  std::set<std::string> outputs_;
  std::vector<ServedLayer> layers_;
};

}  // namespace lockstep::inline inference
