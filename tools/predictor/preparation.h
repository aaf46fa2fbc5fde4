// How a picture becomes the samples that a net takes: by its data layer's settings, and the flags.
#pragma once

#include <map>

#include "data/transform.h"
#include "predictor/served_net.h"

namespace lockstep::predictor {

// What decides a job's results, in words that stay the same from release to release.
using Settings = std::map<std::string, std::string>;

struct ImageOptions {
  bool are_given() const { return transform.ByteSizeLong() > 0 || size || crops > 1 || round_crop; }

  proto::TransformationParameter transform;  // Laid over the net's.
  std::optional<Size> size;                  // To resize to, whatever the aspect.
  int crops = 1;                             // Or 5: corners and centre; or 10: mirrored too.
  bool round_crop = false;                   // Centres as torchvision does.
};

class Preparation {
 public:
  // Throws Error for settings that contradict each other or are out of range.
  Preparation(const ServedNet& net, const ImageOptions& options);

  const Transform& transform() const { return transform_; }
  int crops() const { return options_.crops; }
  // Stored if the net does not tell.
  Colors colors() const { return colors_; }
  bool crops_unresized() const;
  Settings settings() const;
  // Throws Error for an imported net, if neither its file nor the flags say what pixels it takes.
  void require_known_normalization() const;

  // One for each crop. These throw Error if the image does not suit the settings.
  std::vector<Sample> apply(LazyImage lazy_image) const;
  // For floats in Caffe's order, which are only cropped and normalised.
  std::vector<Sample> apply(const float* planes, const Shape& shape) const;

 private:
  Resampling scaling_of(Size image) const;
  Crop crop_of(const Resampling& scaling, int number) const;

  ImageOptions options_;
  Transform transform_;
  Colors colors_;
  bool lacks_normalization_;
  Size stored_;  // The layer's new_height and new_width.
  Size crop_;
};

std::string checksum_text(std::uint32_t checksum);

}  // namespace lockstep::predictor
