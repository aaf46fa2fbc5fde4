// Layers in the two forms before today's: V1 (`layers { type: RELU }`) and, inside that, V0.
#pragma once

#include <vector>

#include "formats/caffe/net_file.h"

namespace lockstep::inline formats {

std::vector<LayerDescription> upgrade_layers(const proto::NetParameter& net,
                                             const Locations& locations);

}  // namespace lockstep::inline formats
