// A net's weights, from a file and for one.
#pragma once

#include <string>
#include <vector>

#include "net/net.h"

namespace lockstep {

// The names of layers that have blobs.
struct LoadedLayers {
  std::vector<std::string> loaded;
  std::vector<std::string> missing;  // From the file.
  std::vector<std::string> unused;   // By the nets.
};

// Layers match by name, and each is loaded into the first of the nets that has it. Throws Error,
// and changes nothing, if a matching layer has other blobs or if no layer matches.
LoadedLayers load_weights(const std::string& path, const std::vector<Net*>& nets);

// What capture_weights gives, but with only the shapes of the blobs.
proto::NetParameter outline_weights(const Net& net);
// As a .caffemodel holds them. `with_gradients` adds what the gradient arena holds.
proto::NetParameter capture_weights(const Net& net, bool with_gradients = false);

// Throws Error unless the file is the same on all ranks.
void require_same_weights(Communicator& world, const std::string& path);

}  // namespace lockstep
