// Images of bytes in host memory, and rectangles in them.
#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/shape.h"

namespace lockstep::inline data {

// Larger images are refused before any memory is taken for them.
inline constexpr Index kMostPixels = Index{1} << 28;

struct Size {
  Index area() const { return height * width; }
  bool operator==(const Size&) const = default;

  Index height = 0;
  Index width = 0;
};

struct ImageRegion {
  Index bottom() const { return top + size.height; }
  Index right() const { return left + size.width; }
  bool operator==(const ImageRegion&) const = default;

  Index top = 0;
  Index left = 0;
  Size size;
};

// The channels of a pixel are adjacent. Colours are in the order blue, green, red.
template <class Pixel>
struct BasicImage {
  BasicImage() = default;
  BasicImage(Size extents, Index depth)
      : size(extents), channels(depth), values(extents.area() * depth) {}

  Pixel* at(Index row, Index column = 0) {
    return values.data() + (row * size.width + column) * channels;
  }
  const Pixel* at(Index row, Index column = 0) const {
    return values.data() + (row * size.width + column) * channels;
  }

  Size size;
  Index channels = 0;
  std::vector<Pixel> values;
};

using Image = BasicImage<std::uint8_t>;

}  // namespace lockstep::inline data
