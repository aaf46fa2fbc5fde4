// Turns a stored image into the samples that a net takes, in training and in inference.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "data/transform.h"

namespace lockstep::inline data {

// Settings by name, in words that must stay the same from release to release: output folders of the
// predictor store them.
using DecodeSettings = std::map<std::string, std::string>;

// Crops at fixed places, as inference takes them, in place of the crop that a Transform chooses.
struct InferenceOptions {
  std::optional<Size> resize;  // Resizes to this size first, whatever the aspect ratio.
  Size crop;                   // 0 x 0 keeps the whole image.
  int crops = 1;               // 1: the centre. 5: the corners too. 10: their mirror images too.

  bool lacks_normalization = false;   // Nothing says how to normalise, so images are refused.
  bool needs_one_channel = false;     // Refuses an image that was not decoded as grey.
  bool refuses_large_images = false;  // Refuses an image that is much larger than the crop.
};

class Preprocessor {
 public:
  // Images are decoded in `colors`, and resized to `new_size` unless that is 0 x 0. Then they go
  // through the transform, which also chooses the crop unless there are `inference` options.
  Preprocessor(Transform transform, Colors colors, Size new_size = {},
               std::optional<InferenceOptions> inference = std::nullopt)
      : transform_(std::move(transform)),
        colors_(colors),
        new_size_(new_size),
        inference_(inference) {}

  const Transform& transform() const { return transform_; }
  Colors colors() const { return colors_; }
  int crops() const { return inference_ ? inference_->crops : 1; }
  // Whether inference takes each image whole, whatever its size.
  bool keeps_whole_images() const { return inference_ && inference_->crop.area() == 0; }
  DecodeSettings settings() const;
  // Throws Error for an imported net, if neither its file nor the flags say what pixels it takes.
  void require_known_normalization() const;

  // Returns one sample for each crop. Throws Error if the image does not suit the settings.
  std::vector<Sample> apply(LazyImage image, const Tensor& label = label_of(0),
                            RandomKey key = {}) const;
  // Takes floats as channels x height x width, which can be cropped once, but not resized.
  Sample apply(const float* planes, const Shape& shape, const Tensor& label = label_of(0),
               RandomKey key = {}) const;

 private:
  Transform transform_;
  Colors colors_;
  Size new_size_;
  std::optional<InferenceOptions> inference_;
};

}  // namespace lockstep::inline data
