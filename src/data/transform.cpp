#include "data/transform.h"

#include "core/error.h"
#include "formats/blob.h"
#include "formats/prototxt.h"

namespace lockstep {

Transform::Transform(const proto::TransformationParameter& config, bool training)
    : config_(config), training_(training) {
  refuse_fields(config, {"multi_scale", "fix_crop", "more_fix_crop", "is_flow", "original_image"});
  if (!config.has_mean_file()) return;
  if (config.mean_value_size() > 0) fail("use mean_file or mean_value, not both.");
  mean_image_ = read_blob_file(config.mean_file());
  Shape& shape = mean_image_.shape;
  if (shape.rank() == 4 && shape[0] == 1) shape = shape.slice(1, 4);
}

Shape Transform::output_shape(const Shape& image) const {
  if (config_.has_mean_file() && mean_image_.shape != image) {
    fail("the mean in {} is {}, but the image is {}. Compute it again, or use mean_value.",
         config_.mean_file(), mean_image_.shape, image);
  }
  if (const int means = config_.mean_value_size(); means > 0 && image[0] % means != 0) {
    fail("there are {} mean values for an image of {}. Give one, or one for each channel.", means,
         counted(image[0], "channel"));
  }
  const Index crop = config_.crop_size();
  if (crop > image[1] || crop > image[2]) {
    fail("crop_size is {}, but the image is {}. Use a smaller crop.", crop, image);
  }
  return crop > 0 ? Shape{image[0], crop, crop} : image;
}

template <class Pixel>
void Transform::apply(const Pixel* pixels, const Shape& image, RandomKey key, float* output) const {
  const Index crop = config_.crop_size();
  const Index rows = image[1];
  const Index columns = image[2];
  const Index height = crop > 0 ? crop : rows;
  const Index width = crop > 0 ? crop : columns;
  const RandomWords words = key.words(0, 0);
  const Index top = training_ ? below(rows - height + 1, words[0]) : (rows - height) / 2;
  const Index left = training_ ? below(columns - width + 1, words[1]) : (columns - width) / 2;
  const bool mirrored = config_.mirror() && below(2, words[2]) == 1;
  const float scale = config_.scale();
  const int means = config_.mean_value_size();

  for (Index channel = 0; channel < image[0]; ++channel) {
    const float mean = means > 0 ? config_.mean_value(static_cast<int>(channel % means)) : 0;
    for (Index row = 0; row < height; ++row, output += width) {
      const Index start = (channel * rows + top + row) * columns + left;
      const float* mean_row = config_.has_mean_file() ? &mean_image_.values[start] : nullptr;
      for (Index i = 0; i < width; ++i) {
        output[i] = (pixels[start + i] - (mean_row != nullptr ? mean_row[i] : mean)) * scale;
      }
      if (mirrored) std::reverse(output, output + width);
    }
  }
}

template void Transform::apply(const std::uint8_t*, const Shape&, RandomKey, float*) const;
template void Transform::apply(const float*, const Shape&, RandomKey, float*) const;

}  // namespace lockstep
