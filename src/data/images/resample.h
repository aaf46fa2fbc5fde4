// Cropping and resizing, in one step that computes only the pixels that are wanted.
#pragma once

#include "data/images/image.h"

namespace lockstep::inline data {

enum class Filter {
  // As OpenCV's resize.
  Nearest,
  Bilinear,
  Bicubic,
  // As Pillow's: these widen with the reduction.
  AntialiasedBilinear,
  AntialiasedBicubic,
  // The same with weights of 16 bits, as PyTorch has them for images of bytes.
  TorchBilinear,
  TorchBicubic,
};

// Cuts `from` out of an image, resizes that to `to`, and keeps `window` of the result.
struct Resampling {
  static Resampling crop(ImageRegion region) { return {region, region.size, {0, 0, region.size}}; }
  static Resampling resize(ImageRegion region, Size size, Filter kind) {
    return {region, size, {0, 0, size}, kind};
  }

  ImageRegion from;
  Size to;
  ImageRegion window;
  Filter filter = Filter::Bilinear;
  // If above 0, a JPEG may be decoded at a lower scale, as long as that leaves this many pixels
  // along each axis for one of the result.
  double least_oversampling = 0;
};

// Takes any number of channels. The regions must not be empty, and must lie inside their images.
Image resample(const Image& image, const Resampling& resampling);

}  // namespace lockstep::inline data
