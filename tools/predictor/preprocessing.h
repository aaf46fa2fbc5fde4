// Builds a job's Preprocessor from the net's input layer, and the flags that override its settings.
#pragma once

#include "data/preprocessor.h"
#include "predictor/model_file.h"

namespace lockstep::predictor {

struct ImageFlags {
  bool are_given() const { return transform.ByteSizeLong() > 0 || size || crops > 1 || round_crop; }

  proto::TransformationParameter transform;  // Its fields replace the layer's.
  bool has_unit_pixels = false;              // --mean or --std is given.
  std::optional<Size> size;                  // From --resize HxW.
  int crops = 1;
  bool round_crop = false;
};

enum class Pixels { ImageFiles, Other };

// Throws Error for settings that contradict each other or are out of range.
Preprocessor make_preprocessor(const InputLayer& input, const ImageFlags& flags, Pixels pixels);

}  // namespace lockstep::predictor
