// Moves layers that scale and shift each channel into the weights of the layer before them.
#pragma once

#include "formats/caffe/net_file.h"
#include "lockstep/model.h"

namespace lockstep::inline inference {

// Whether it has one top, whose channels are the rows of its weights.
bool can_absorb(const proto::LayerParameter& config);
void give_bias(proto::LayerParameter& config);

// `blobs` are such a layer's, and end up with a bias. The followers hold their own.
void absorb(std::vector<Tensor>& blobs, std::vector<LayerDescription> followers);

// An Input layer with these tops.
LayerDescription input_layer_for(const Shapes& tops, const std::string& file);

}  // namespace lockstep::inline inference
