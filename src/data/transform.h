// What transform_param does to an image: crop, mirror, subtract the mean, scale.
#pragma once

#include <cstdint>

#include "core/random.h"
#include "lockstep/tensor.h"
#include "proto/sources.pb.h"

namespace lockstep {

class Transform {
 public:
  Transform(const proto::TransformationParameter& config, bool training);

  // Of channels x height x width. Throws Error if the image does not suit the settings.
  Shape output_shape(const Shape& image) const;

  template <class Pixel>
  void apply(const Pixel* pixels, const Shape& image, RandomKey key, float* output) const;

 private:
  proto::TransformationParameter config_;
  bool training_;
  Tensor mean_image_;
};

}  // namespace lockstep
