// Brings the old forms of Caffe and its forks up to date, once, as a file is read.
#pragma once

#include <vector>

#include "formats/caffe/net_file.h"

namespace lockstep::inline formats {

// Converts the two forms before today's: V1 (`layers { type: RELU }`) and, inside that, V0.
std::vector<LayerDescription> upgrade_layers(const proto::NetParameter& net,
                                             const FieldLocations& locations);

// Moves scale, mean_file, crop_size and mirror from a data layer's own settings to its
// transform_param, whose fields win.
void upgrade_transform(proto::LayerParameter& layer);

// The precision on a GPU that comes closest to what NVCaffe's fields ask for.
Precision upgrade_precision(const proto::NetParameter& net);

}  // namespace lockstep::inline formats
