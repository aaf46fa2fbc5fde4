// What transform_param does to an image on the host. It leaves the pixels as bytes, and notes for
// the device what is still to be done to them.
#pragma once

#include "core/exact_float.h"
#include "data/label.h"
#include "data/lazy_image.h"
#include "data/normalization.h"
#include "data/sample.h"

namespace lockstep::inline data {

// The fields of a sample that a Transform has packed.
enum ImageField { kPixelsField, kLabelField, kEditsField, kOwnShareField /* If it is mixed. */ };

// What the net does with the tops of a layer that reads images.
struct ImageTops {
  bool pixels_are_labels = false;  // True for a segmentation mask.
  bool has_label = true;           // Whether there is a second top.
  bool label_is_id = false;        // Whether a layer reads that top as a class or another id.
};

inline bool mixes_samples(const proto::TransformationParameter& config, bool training) {
  return training && config.mixup_alpha() + config.cutmix_alpha() > 0;
}

class Transform {
 public:
  // Throws Error for settings that contradict each other or are out of range.
  Transform(const proto::TransformationParameter& config, bool training, ImageTops tops = {});

  const proto::TransformationParameter& config() const { return config_; }
  const PixelNormalization& normalization() const { return normalization_; }
  bool training() const { return training_; }
  bool mixes() const { return mixes_samples(config_, training_); }
  const ImageTops& tops() const { return tops_; }

  // Converts a stored label for the second top: one number has no axis, and several have one.
  // Throws Error for a class that no float equals.
  Tensor label(const Label& stored) const;

  // Chooses a crop, and packs the image. Each overload throws Error if the image does not suit the
  // settings.
  Sample apply(const LazyImage& lazy_image, const Tensor& label, RandomKey key) const;
  // Takes floats as channels x height x width, which cannot be resized or jittered.
  Sample apply(const float* planes, const Shape& shape, const Tensor& label, RandomKey key) const;
  // Packs a crop of the caller's choice.
  Sample apply(const LazyImage& lazy_image, const Crop& crop, const Tensor& label, Rng& rng) const;
  // Packs a crop of floats. The crop may cut, but not resize.
  Sample apply(const float* planes, const Shape& shape, const Crop& crop, const Tensor& label,
               Rng& rng) const;

 private:
  Crop choose(Size image, Index channels, Rng& rng) const;
  template <class Pixel>
  Sample pack(const BasicImage<Pixel>& image, bool has_colors, const Crop& crop,
              const Tensor& label, Rng& rng) const;

  proto::TransformationParameter config_;
  bool training_;
  ImageTops tops_;
  PixelNormalization normalization_;
};

inline Tensor label_of(float label) { return Tensor({}, label); }

}  // namespace lockstep::inline data
