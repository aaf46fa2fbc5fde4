// The op that a batch of images enters a net through.
#pragma once

#include "graph/graph.h"

namespace lockstep::inline graph {

struct PackedImages {
  Value pixels;    // Bytes or floats, channels-last.
  Value edits;     // An ImageEdits for each image.
  Value partners;  // Empty unless images are mixed.
  Value means;     // The lines of a mean image, or one line that serves for all lines.
  Value scales;    // One line.
};

// Returns the first `count` images, normalised. Any further images only serve as mixing partners.
Value unpack_images(const PackedImages& images, Index count);

}  // namespace lockstep::inline graph
