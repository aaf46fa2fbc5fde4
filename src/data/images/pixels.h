// The steps from a codec's own pixels to the wanted ones, each with the result that Pillow gives.
#pragma once

#include "data/images/image.h"

namespace lockstep::inline data {

// Makes grey of colours, or colours of grey. Both numbers of channels are 1 or 3.
Image with_channels(Image image, Index channels);

// A palette is an image of one row, with a pixel for each of the 256 indices.
inline constexpr Size kPaletteSize{1, 256};

Image apply_palette(const Image& indices, const Image& palette);

}  // namespace lockstep::inline data
