// A net's description, with the place of each layer for messages.
#pragma once

#include <string>
#include <vector>

#include "formats/caffe/prototxt.h"
#include "lockstep/precision.h"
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
  Precision gpu_precision = Precision::Tf32;  // What it runs in on a GPU, unless the user chooses.
};

// Brings old forms up to date.
NetDescription describe_net(proto::NetParameter net, const FieldLocations& locations);
NetDescription read_net(const std::string& path);

}  // namespace lockstep::inline formats
