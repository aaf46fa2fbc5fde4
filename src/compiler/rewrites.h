// The basic rewrites of a net's description. None of them opens a file or needs a device.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/caffe/net_file.h"
#include "lockstep/shape.h"

namespace lockstep::inline compiler {

using BlobNames = std::set<std::string>;

// Keeps the layers whose include and exclude rules admit them. They are judged by the net's own
// state in this phase, with `changes` merged into it.
NetDescription select_layers(NetDescription net, proto::Phase phase,
                             const proto::NetState& changes = {});

// What it takes to compute some blobs.
struct Dependencies {
  std::vector<bool> is_needed;  // One for each layer.
  BlobNames inputs;             // The blobs that the needed layers read, and that no layer gives.
};

Dependencies find_dependencies(const std::vector<LayerDescription>& layers, BlobNames outputs);

// Removes the layers that the outputs do not depend on.
NetDescription prune_layers(NetDescription net, const BlobNames& outputs);

// Puts an Input layer with these tops in front of the others, unless there are no tops.
NetDescription with_inputs(NetDescription net, const std::map<std::string, Shape>& inputs);

}  // namespace lockstep::inline compiler
