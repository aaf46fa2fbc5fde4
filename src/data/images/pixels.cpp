#include "data/images/pixels.h"

namespace lockstep::inline data {

Image with_channels(Image image, Index channels) {
  if (image.channels == channels) return image;
  Image result(image.size, channels);
  const std::uint8_t* from = image.at(0);
  std::uint8_t* to = result.at(0);
  for (Index i = 0, area = image.size.area(); i < area; ++i) {
    if (channels == 3) {
      to[3 * i] = to[3 * i + 1] = to[3 * i + 2] = from[i];
    } else {
      // The luma of Rec. 601, with 16 bits.
      to[i] =
          (7471 * from[3 * i] + 38470 * from[3 * i + 1] + 19595 * from[3 * i + 2] + (1 << 15)) >>
          16;
    }
  }
  return result;
}

Image apply_palette(const Image& indices, const Image& palette) {
  const Index channels = palette.channels;
  Image image(indices.size, channels);
  const std::uint8_t* entries = palette.at(0);
  std::uint8_t* to = image.at(0);
  for (const std::uint8_t index : indices.values) {
    for (Index c = 0; c < channels; ++c) *to++ = entries[index * channels + c];
  }
  return image;
}

}  // namespace lockstep::inline data
