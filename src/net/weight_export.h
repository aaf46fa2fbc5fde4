// Converts a weights file to safetensors without building its net, and so without the net's data.
#pragma once

#include <string>
#include <vector>

#include "formats/caffe/net_file.h"

namespace lockstep::inline net {

// Writes the blobs that `weights` has for the layers of `net`, of any phase, under names that those
// layers look for. Shapes are not checked. Returns the layers or tensors that it has left out, and
// throws Error if that is all of them.
std::vector<std::string> export_safetensors(const NetDescription& net, const std::string& weights,
                                            const std::string& output);

}  // namespace lockstep::inline net
