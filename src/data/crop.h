// Which part of an image a sample shows, and at what scale.
#pragma once

#include <optional>

#include "data/images/resample.h"
#include "data/rng.h"
#include "proto/sources.pb.h"

namespace lockstep::inline data {

struct Crop {
  // A crop that the resampled pixels fill completely.
  explicit Crop(const Resampling& pixels)
      : resampling(pixels), output(pixels.window.size), placed{0, 0, output} {}

  Resampling resampling;
  Size output;
  ImageRegion placed;          // Where the resampled pixels go in the output, before mirroring.
  bool pads_with_mean = true;  // Or else with black.
  bool mirrored = false;

  // The part of the mean image that is subtracted, and whether it is mirrored with the image.
  Index mean_top = 0;
  Index mean_left = 0;
  bool mirrors_mean = true;
};

// Throws Error for settings that contradict each other or are out of range.
void check_crop_settings(const proto::TransformationParameter& config);

// Whether the settings can change an image's scale.
bool resizes(const proto::TransformationParameter& config);
// Whether they say what size the whole image gets before it is cropped.
bool resizes_whole_image(const proto::TransformationParameter& config);
// Throws Error if the settings choose crops. Layers that choose their own crops call this.
void refuse_crop_settings(const proto::TransformationParameter& config);

// Throws Error if the image does not suit the settings.
Crop choose_crop(const proto::TransformationParameter& config, bool training, Size image, Rng& rng);

struct BoxRange {
  double least_area;  // As shares of the image's area.
  double most_area;
  double least_aspect;  // Width over height.
  double most_aspect;
};

// Reads any message that has min_area, max_area, min_aspect and max_aspect.
BoxRange box_range(const auto& config) {
  return {config.min_area(), config.max_area(), config.min_aspect(), config.max_aspect()};
}

void check_box_range(const BoxRange& range, std::string_view field);

// Draws a box within the range. Returns nothing if ten draws in a row do not fit the image.
std::optional<ImageRegion> random_box(Size image, const BoxRange& range, Rng& rng);

ImageRegion anywhere(Size part, Size image, Rng& rng);
// Half a pixel of the offset is rounded down, or else to even.
ImageRegion centered(Size part, Size image, bool rounds_to_even = false);

// The filter that `interpolation` and `antialias` name.
Filter filter_of(const proto::TransformationParameter& config);

}  // namespace lockstep::inline data
