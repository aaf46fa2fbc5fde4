// What transform_param does to an image on the host. It leaves the pixels as bytes, and notes for
// the device what is still to be done to them.
#pragma once

#include "data/normalization.h"
#include "data/picture.h"
#include "data/sample.h"

namespace lockstep {

// The fields of a sample that a Transform has packed.
enum ImageField { kPixelsField, kLabelField, kEditsField, kOwnShareField /* If it is mixed. */ };

class Transform {
 public:
  // Throws Error for settings that contradict each other or are out of range.
  Transform(const proto::TransformationParameter& config, bool training);

  const proto::TransformationParameter& config() const { return config_; }
  const PixelNormalization& normalization() const { return normalization_; }
  bool training() const { return training_; }
  bool mixes() const { return training_ && config_.mixup_alpha() + config_.cutmix_alpha() > 0; }

  // These throw Error if the image does not suit the settings.
  Sample apply(const Picture& picture, const Tensor& label, RandomKey key) const;
  // For floats in Caffe's order, which cannot be resized or jittered.
  Sample apply(const float* planes, const Shape& shape, const Tensor& label, RandomKey key) const;
  // For a source that chooses its own crops.
  Sample apply(const Picture& picture, const Crop& crop, const Tensor& label, Draws& draws) const;
  // The same for floats, whose crop may only cut.
  Sample apply(const float* planes, const Shape& shape, const Crop& crop, const Tensor& label,
               Draws& draws) const;

 private:
  Crop choose(Size image, Index channels, Draws& draws) const;
  template <class Pixel>
  Sample pack(const BasicImage<Pixel>& image, bool has_colors, const Crop& crop,
              const Tensor& label, Draws& draws) const;

  proto::TransformationParameter config_;
  bool training_;
  PixelNormalization normalization_;
};

inline Tensor label_of(int label) { return Tensor({}, static_cast<float>(label)); }

}  // namespace lockstep
