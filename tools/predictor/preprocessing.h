// Builds a job's Preprocessor from the net's input layer, and the flags that override its settings.
#pragma once

#include "data/preprocessor.h"
#include "predictor/model_file.h"

namespace lockstep::predictor {

struct ImageFlags {
  bool are_given() const { return transform.ByteSizeLong() > 0 || size || crops > 1; }

  proto::TransformationParameter transform;  // Its fields replace the layer's.
  bool has_unit_pixels = false;              // --mean or --std is given.
  std::optional<Size> size;                  // From --resize HxW.
  int crops = 1;
};

enum class Pixels { ImageFiles, Other };

// The size of the images that the net was made for: its crop, or else its input's. It may be 0 x 0.
Size usual_image_size(const InputLayer& input);

// Throws Error for settings that contradict each other or are out of range.
Preprocessor make_preprocessor(const InputLayer& input, const ImageFlags& flags, Pixels pixels);

}  // namespace lockstep::predictor
