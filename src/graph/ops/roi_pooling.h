// Maxima over the bins of regions of interest.
#pragma once

#include "lockstep/ops.h"

namespace lockstep::inline graph {

struct RoiBins {
  Index rows;
  Index columns;
  float scale;  // Converts the boxes' coordinates to the feature map's.
};

// `images` holds a checked index for each region, and `boxes` its x1, y1, x2, y2.
Value roi_pool(Value x, Value images, Value boxes, const RoiBins& bins);

}  // namespace lockstep::inline graph
