// What the device subtracts from an image's pixels, and multiplies them by.
#pragma once

#include "data/crop.h"
#include "lockstep/tensor.h"

namespace lockstep::inline data {

class PixelNormalization {
 public:
  PixelNormalization(const proto::TransformationParameter& config, bool training);

  // Throws Error if the settings do not suit this many channels, or the mean image does not cover
  // the crop. Returns where the crop's means start in the table.
  Index mean_start(const Crop& crop, Index channels) const;
  // Throws Error if there is a mean image of another size.
  void require_size(Size image, Index channels) const;
  // 0 x 0 if there is no mean image.
  Size mean_size() const { return size_; }

  // The tables of means and scales for images of this width, as `unpack_images` takes them.
  Tensor means(Index channels, Index width) const;
  Tensor scales(Index channels, Index width) const;

  // Normalises a whole image on the host, channels-last. Returns nothing if there is a mean image.
  template <class Pixel>
  std::vector<float> apply(const BasicImage<Pixel>& image) const;

 private:
  proto::TransformationParameter config_;
  Index pad_;
  Size size_;
  Index channels_ = 0;
  Tensor table_;  // The lines of the padded mean image, and then those of its mirror image.
};

}  // namespace lockstep::inline data
