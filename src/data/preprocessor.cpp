#include "data/preprocessor.h"

#include <fmt/ranges.h>

#include <cmath>

#include "core/error.h"
#include "io/file.h"

namespace lockstep::inline data {
namespace {

std::string size_text(Size size) { return fmt::format("{}x{}", size.height, size.width); }

void require_channels(const InferenceOptions& options, Index channels) {
  if (!options.needs_one_channel || channels == 1) return;
  fail("it has {} channels, and --gray converts only single image files. Leave that out.",
       channels);
}

// Training images are a little larger than their crop, as 256 is than 224. The crop of a much
// larger image would show the net a detail of it.
void require_near_crop(Size image, const Shape& crop) {
  if (2 * image.height <= 3 * crop[1] || 2 * image.width <= 3 * crop[2]) return;
  fail(
      "it is {}x{}, and a crop of {}x{} would leave out most of it. Give the --resize that the net "
      "was trained with, or --crop_size to crop it as it is.",
      image.height, image.width, crop[1], crop[2]);
}

// How the whole image is resized before it is cropped.
Resampling inference_scaling(const Transform& transform, const InferenceOptions& options,
                             Size image) {
  proto::TransformationParameter config = transform.config();
  if (options.resize) {
    Resampling scaling = Resampling::resize({0, 0, image}, *options.resize, filter_of(config));
    scaling.least_oversampling = config.antialias() ? 2 : 0;
    return scaling;
  }
  if (!config.original_image()) config.clear_crop_size();
  Rng unused({});
  return choose_crop(config, false, image, unused).resampling;
}

// Of several crops, 0 to 3 are the corners, 4 is the centre, and 5 to 9 are their mirror images.
Crop inference_crop(const Transform& transform, const InferenceOptions& options,
                    const Resampling& scaling, int number) {
  const Size whole = scaling.to;
  const Size size = options.crop.area() > 0 ? options.crop : whole;
  const Size margin{whole.height - size.height, whole.width - size.width};
  if (margin.height < 0 || margin.width < 0) {
    fail("the crop is {}, but the image is {}. Use a larger --resize, or a smaller --crop_size.",
         size_text(size), size_text(whole));
  }
  const int place = number % 5;
  const ImageRegion window =
      options.crops == 1 || place == 4
          ? centered(size, whole, transform.config().round_crop())
          : ImageRegion{place / 2 * margin.height, place % 2 * margin.width, size};
  Resampling resampling = scaling;
  resampling.window = window;
  const bool only_cuts = scaling.from == ImageRegion{0, 0, whole};
  Crop crop(only_cuts ? Resampling::crop(window) : resampling);
  crop.mirrored = number >= 5;
  const Size mean = transform.normalization().mean_size();
  const ImageRegion in_mean = mean == whole ? window : centered(size, mean);
  crop.mean_top = in_mean.top;
  crop.mean_left = in_mean.left;
  return crop;
}

}  // namespace

DecodeSettings Preprocessor::settings() const {
  const InferenceOptions options = inference_.value_or(InferenceOptions());
  const proto::TransformationParameter& config = transform_.config();
  DecodeSettings all{{"colors", colors_ == Colors::Gray ? "gray" : (config.rgb() ? "rgb" : "bgr")}};
  if (new_size_.area() > 0) all["new_size"] = size_text(new_size_);
  if (options.resize) all["resize"] = size_text(*options.resize);
  if (config.resize_height() > 0)
    all["resize"] = size_text({config.resize_height(), config.resize_width()});
  if (config.resize_shorter() > 0) all["resize"] = std::to_string(config.resize_shorter());
  if (all.contains("resize")) {
    all["interpolation"] = config.interpolation() == config.BICUBIC ? "bicubic" : "bilinear";
    all["antialias"] = config.antialias() ? "true" : "false";
    if (config.resize_like_torch()) all["resize_like_torch"] = "true";
  }
  if (config.original_image()) all["resize"] = "original_image";
  if (options.crop.area() > 0) all["crop_size"] = size_text(options.crop);
  if (config.round_crop()) all["round_crop"] = "true";
  if (options.crops > 1) all["crops"] = std::to_string(options.crops);
  if (config.is_flow()) all["is_flow"] = "true";
  if (config.has_mean_file())
    all["mean_file"] = checksum_text(file_checksum(config.mean_file(), "mean file"));
  if (config.mean_value_size() > 0)
    all["mean_value"] = fmt::format("{:g}", fmt::join(config.mean_value(), ","));
  if (config.std_value_size() > 0)
    all["std_value"] = fmt::format("{:g}", fmt::join(config.std_value(), ","));
  if (config.scale() != 1) all["scale"] = fmt::format("{:g}", config.scale());
  return all;
}

void Preprocessor::require_known_normalization() const {
  if (!inference_ || !inference_->lacks_normalization) return;
  fail(
      "the net was imported without its preprocessing. Give the --mean, --std and --resize that "
      "it was trained with, here or to the import. For pixels from 0 to 1, give --mean 0, and for "
      "those from 0 to 255, --scale 1 and perhaps --rgb.");
}

std::vector<Sample> Preprocessor::apply(LazyImage image, const Tensor& label, RandomKey key) const {
  const Size stored = image.size;
  image = resized(std::move(image), new_size_);
  std::vector<Sample> samples;
  if (!inference_) {
    samples.push_back(transform_.apply(image, label, key));
    return samples;
  }

  const InferenceOptions& options = *inference_;
  require_known_normalization();
  require_channels(options, image.channels);
  const Size original = image.size;
  Resampling scaling = inference_scaling(transform_, options, original);
  if (options.crops > 1) {  // The crops share one decoding.
    image.pixels = [whole = image.pixels(scaling)](const Resampling& part) {
      return resample(whole, part);
    };
    image.size = scaling.to;
    scaling = Resampling::crop({0, 0, image.size});
  }
  Rng rng(key);
  for (int number = 0; number < options.crops; ++number) {
    const Crop crop = inference_crop(transform_, options, scaling, number);
    samples.push_back(transform_.apply(image, crop, label, rng));
    samples.back().stored_size = stored;
  }
  if (options.refuses_large_images) require_near_crop(original, samples[0].fields[0].shape);
  return samples;
}

Sample Preprocessor::apply(const float* planes, const Shape& shape, const Tensor& label,
                           RandomKey key) const {
  if (!inference_) return transform_.apply(planes, shape, label, key);

  const InferenceOptions& options = *inference_;
  const Size size{shape[1], shape[2]};
  if (options.crops > 1 || options.resize.value_or(size) != size || resizes(transform_.config()))
    fail("an array of {} can only be cropped once, and not resized. Use image files.", shape);
  require_channels(options, shape[0]);
  return transform_.apply(planes, shape, label, key);
}

}  // namespace lockstep::inline data
