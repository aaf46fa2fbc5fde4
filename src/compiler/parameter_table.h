// The parameters that a net's layers declare. A ParameterStore gives them memory and values.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/caffe/blob.h"
#include "formats/caffe/net_file.h"
#include "graph/tensor_slice.h"
#include "layers/layer.h"
#include "proto/solver.pb.h"

namespace lockstep::inline compiler {

struct ParameterInfo {
  // Its size in an arena, where each parameter starts on a block.
  Index padded_count() const;
  // The values that its filler draws, or else its default value.
  Tensor initial_values() const;

  ParameterRequest request;
  proto::ParamSpec spec;
  RandomKey key;
  bool is_frozen_by_group = false;
  bool trainable = false;            // If not, it has no gradient and no history.
  std::optional<TensorSlice> slice;  // If this rank has only a part of it.
};

// One blob of a layer. Layers that name the same `param` use one parameter, perhaps in other
// shapes.
struct ParameterUse {
  int parameter;
  Shape shape;
};

// Identifies a layer across nets and files: its name, and how many earlier layers have that name.
using LayerKey = std::pair<std::string, int>;

// The names that a layer's blob may have in a safetensors file, the first choice first.
std::vector<std::string> tensor_names(const LayerKey& key, const proto::LayerParameter& config,
                                      int blob);

class ParameterTable {
 public:
  // Adds the next blob of a layer.
  void declare(int layer, const proto::LayerParameter& config, const ParameterRequest& request,
               RandomKey key);
  // Gives the group's multipliers to its parameters that match one of its patterns, and returns how
  // many they are. One that the net freezes stays frozen.
  int apply(const proto::ParamGroup& group, const std::string& pattern, const NetDescription& net);
  void set_slice(int parameter, std::optional<TensorSlice> slice) {
    parameters_[parameter].slice = slice;
  }
  // Ends the declaring. With `force_backward`, even a blob whose lr_mult is 0 is trainable.
  void choose_trainable(bool force_backward);

  // In the order of first use, which is that of the history in Caffe's snapshots.
  const std::vector<ParameterInfo>& all() const { return parameters_; }
  const std::vector<ParameterUse>& of_layer(int layer) const;
  std::vector<ParameterUse> all_uses() const;
  bool has_adapters() const;
  // The layers that have blobs.
  const std::map<LayerKey, int>& layers() const { return layers_; }
  const LayerKey& key_of(int layer) const { return keys_.at(layer); }
  // The layer with the largest blob, or 0.
  int largest_layer() const;

  // The values that a layer's description holds, if it holds any. Throws Error unless they fit.
  std::vector<StoredBlob> inline_blobs(int layer, const proto::LayerParameter& config) const;

 private:
  void tie(int owner, const proto::ParamSpec& spec, const Shape& shape);

  std::vector<ParameterInfo> parameters_;
  std::map<int, std::vector<ParameterUse>> uses_;
  std::map<LayerKey, int> layers_;
  std::map<int, LayerKey> keys_;
  std::map<std::string, int> tied_;  // By the name in the `param` block.
};

}  // namespace lockstep::inline compiler
