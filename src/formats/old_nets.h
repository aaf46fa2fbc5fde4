// Layers in the two forms before today's: V1 (`layers { type: RELU }`) and, inside that, V0.
#pragma once

#include <vector>

#include "formats/net_file.h"

namespace lockstep {

std::vector<LayerDescription> upgrade_layers(const proto::NetParameter& net,
                                             const Locations& locations);

}  // namespace lockstep
