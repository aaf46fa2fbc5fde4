// A net's description, with the place of each layer for messages.
#pragma once

#include <string>
#include <vector>

#include "formats/caffe/prototxt.h"
#include "proto/net.pb.h"

namespace lockstep::inline formats {

struct LayerDescription {
  proto::LayerParameter config;
  std::string line;  // "net.prototxt:41".

  // `net.prototxt:41: layer "fc8" (InnerProduct)`.
  std::string place() const;
};

struct NetDescription {
  std::string file;
  proto::NetParameter options;  // Without layers or inputs.
  std::vector<LayerDescription> layers;
};

// Brings old forms up to date.
NetDescription describe_net(proto::NetParameter net, const Locations& locations);
NetDescription read_net(const std::string& path);

// The layers whose rules admit them in this state.
NetDescription select_layers(NetDescription net, const proto::NetState& state);

}  // namespace lockstep::inline formats
