// The operands of unpack_images, for a data layer's images and for an Input layer's.
#pragma once

#include "data/normalization.h"
#include "graph/ops/unpack.h"

namespace lockstep::inline layers {

// Adds the normalization's tables to the graph. `partners` is empty unless the images are mixed.
inline PackedImages packed_images(Value pixels, Value edits,
                                  const PixelNormalization& normalization, Value partners = {}) {
  const Index channels = pixels.shape()[1];
  const Index width = pixels.shape()[3];
  return {pixels, edits, partners, constant(pixels, normalization.means(channels, width)),
          constant(pixels, normalization.scales(channels, width))};
}

}  // namespace lockstep::inline layers
