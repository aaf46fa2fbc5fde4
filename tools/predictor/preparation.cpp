#include "predictor/preparation.h"

#include <fmt/ranges.h>

#include <cmath>
#include <utility>

#include "core/error.h"
#include "io/file.h"

namespace lockstep::predictor {
namespace {

using TransformSettings = proto::TransformationParameter;

// Old nets have some of the settings among those of the source.
void take_old_settings(const auto& old, TransformSettings& config) {
  if (old.has_scale()) config.set_scale(old.scale());
  if (old.has_mean_file()) config.set_mean_file(old.mean_file());
  if (old.has_crop_size()) config.set_crop_size(old.crop_size());
}

TransformSettings transform_settings(const proto::LayerParameter& layer,
                                     const ImageOptions& options) {
  TransformSettings config;
  take_old_settings(layer.data_param(), config);
  take_old_settings(layer.image_data_param(), config);
  take_old_settings(layer.video_data_param(), config);
  if (layer.type() != "MemoryData") config.MergeFrom(layer.transform_param());
  if (config.has_random_resized_crop() && config.resize_shorter() == 0)
    config.set_resize_shorter(config.crop_size());
  config.clear_random_resized_crop();
  config.clear_multi_scale();
  config.clear_mirror();

  const TransformSettings& flags = options.transform;
  if (flags.has_mean_file() || flags.mean_value_size() > 0) {
    config.clear_mean_file();
    config.clear_mean_value();
  }
  if (options.size || flags.has_resize_shorter()) {
    config.clear_resize_shorter();
    config.clear_original_image();
  }
  if (flags.has_force_gray()) config.clear_force_color();
  overlay(config, flags);
  if (config.original_image() && options.crops > 1)
    fail("the net's original_image chooses one crop. For more, give --resize too.");
  return config;
}

Colors colors_of(const ServedNet& net, const TransformSettings& config) {
  const proto::LayerParameter& layer = net.source();
  if (config.force_gray()) return Colors::Gray;
  if (config.force_color() || layer.data_param().force_encoded_color()) return Colors::Bgr;
  if (net.declared() && net.declared()->rank() > 1)
    return (*net.declared())[1] == 1 ? Colors::Gray : Colors::Bgr;
  if (layer.type() == "MemoryData" && layer.memory_data_param().channels() == 1)
    return Colors::Gray;
  if (layer.type() == "Data") return Colors::Stored;
  return layer.image_data_param().is_color() ? Colors::Bgr : Colors::Gray;
}

Size stored_size(const proto::LayerParameter& layer) {
  const auto size_in = [](const auto& config) {
    return optional_size(config.new_height(), config.new_width(), "new_height and new_width");
  };
  return layer.type() == "VideoData" ? size_in(layer.video_data_param())
                                     : size_in(layer.image_data_param());
}

Size declared_size(const ServedNet& net) {
  if (const std::optional<Shape>& shape = net.declared(); shape && shape->rank() == 4)
    return {(*shape)[2], (*shape)[3]};
  return {net.source().memory_data_param().height(), net.source().memory_data_param().width()};
}

bool tells_normalization(const TransformSettings& config) {
  return config.has_scale() || config.has_mean_file() || config.mean_value_size() > 0 ||
         config.std_value_size() > 0;
}

std::string size_text(Size size) { return fmt::format("{}x{}", size.height, size.width); }

void check_gray_flag(const ImageOptions& options, Index channels) {
  if (options.transform.force_gray() && channels != 1)
    fail("it has {} channels, and --gray converts only single image files. Leave that out.",
         channels);
}

}  // namespace

Preparation::Preparation(const ServedNet& net, const ImageOptions& options)
    : options_(options),
      transform_(transform_settings(net.source(), options), false),
      colors_(colors_of(net, transform_.config())),
      lacks_normalization_(net.source().input_param().unknown_preprocessing() &&
                           !tells_normalization(transform_.config())) {
  const TransformSettings& config = transform_.config();
  crop_ =
      config.has_crop_size() ? Size{config.crop_size(), config.crop_size()} : declared_size(net);
  if (!options.size && !options.transform.has_resize_shorter()) stored_ = stored_size(net.source());
  // An Input layer stores no images, so its new_height and new_width mean what --resize HxW does.
  if (net.source().type() == "Input" && stored_.area() > 0)
    options_.size = std::exchange(stored_, {});
  if (!options_.size && !resizes(config) && stored_.area() == 0) {
    // A mean image has the size that the training images had.
    stored_ = transform_.normalization().mean_size();
    // Several crops of an image of their own size would all be the same.
    const bool wants_crop = config.has_crop_size() || options.crops > 1;
    if (stored_.area() == 0 && !wants_crop && crop_.area() > 0) options_.size = crop_;
  }
  if (options.crops > 1 && crop_.area() == 0) fail("--crops needs a --crop_size.");
}

void Preparation::require_known_normalization() const {
  if (!lacks_normalization_) return;
  fail(
      "the net was imported without its preprocessing. Give the --mean, --std and --resize that "
      "it was trained with, here or to the import. For pixels from 0 to 1, give --mean 0, and for "
      "those from 0 to 255, --scale 1 and perhaps --rgb.");
}

bool Preparation::crops_unresized() const {
  return crop_.area() > 0 && stored_.area() == 0 && !options_.size && !resizes(transform_.config());
}

Settings Preparation::settings() const {
  const TransformSettings& config = transform_.config();
  Settings all{{"colors", colors_ == Colors::Gray ? "gray" : (config.rgb() ? "rgb" : "bgr")}};
  if (stored_.area() > 0) all["new_size"] = size_text(stored_);
  if (options_.size) all["resize"] = size_text(*options_.size);
  if (config.resize_shorter() > 0) all["resize"] = std::to_string(config.resize_shorter());
  if (all.contains("resize")) {
    all["interpolation"] = config.interpolation() == config.BICUBIC ? "bicubic" : "bilinear";
    all["antialias"] = config.antialias() ? "true" : "false";
  }
  if (config.original_image()) all["resize"] = "original_image";
  if (crop_.area() > 0) all["crop_size"] = size_text(crop_);
  if (options_.round_crop) all["round_crop"] = "true";
  if (options_.crops > 1) all["crops"] = std::to_string(options_.crops);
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

// What a data layer would do to the whole image.
Resampling Preparation::scaling_of(Size image) const {
  TransformSettings config = transform_.config();
  if (options_.size) {
    Resampling scaling = Resampling::resize({0, 0, image}, *options_.size, filter_of(config));
    scaling.least_oversampling = config.antialias() ? 2 : 0;
    return scaling;
  }
  if (!config.original_image()) config.clear_crop_size();
  Rng unused({});
  return choose_crop(config, false, image, unused).resampling;
}

Crop Preparation::crop_of(const Resampling& scaling, int number) const {
  const Size whole = scaling.to;
  const Size size = crop_.area() > 0 ? crop_ : whole;
  const Size room{whole.height - size.height, whole.width - size.width};
  if (room.height < 0 || room.width < 0) {
    fail("the crop is {}, but the image is {}. Use a larger --resize, or a smaller --crop_size.",
         size_text(size), size_text(whole));
  }
  const auto half = [&](Index length) {
    return options_.round_crop ? std::lrint(static_cast<double>(length) / 2) : length / 2;
  };
  const int place = number % 5;
  const Region window = options_.crops == 1 || place == 4
                            ? Region{half(room.height), half(room.width), size}
                            : Region{place / 2 * room.height, place % 2 * room.width, size};
  Resampling resampling = scaling;
  resampling.window = window;
  const bool only_cuts = scaling.from == Region{0, 0, whole};
  Crop crop(only_cuts ? Resampling::crop(window) : resampling);
  crop.mirrored = number >= 5;
  const Size mean = transform_.normalization().mean_size();
  const Region in_mean = mean == whole ? window : centered(size, mean);
  crop.mean_top = in_mean.top;
  crop.mean_left = in_mean.left;
  return crop;
}

std::vector<Sample> Preparation::apply(LazyImage lazy_image) const {
  require_known_normalization();
  check_gray_flag(options_, lazy_image.channels);
  lazy_image = resized(std::move(lazy_image), stored_);
  Resampling scaling = scaling_of(lazy_image.size);
  if (options_.crops > 1) {  // They share one decoding.
    lazy_image.pixels = [whole = lazy_image.pixels(scaling)](const Resampling& part) {
      return resample(whole, part);
    };
    lazy_image.size = scaling.to;
    scaling = Resampling::crop({0, 0, lazy_image.size});
  }
  std::vector<Sample> samples;
  Rng unused({});
  for (int number = 0; number < options_.crops; ++number)
    samples.push_back(transform_.apply(lazy_image, crop_of(scaling, number), label_of(0), unused));
  return samples;
}

std::vector<Sample> Preparation::apply(const float* planes, const Shape& shape) const {
  const Size size{shape[1], shape[2]};
  if (options_.crops > 1 || options_.size.value_or(size) != size || resizes(transform_.config()))
    fail("an array of {} can only be cropped once, and not resized. Use image files.", shape);
  check_gray_flag(options_, shape[0]);
  if (!options_.round_crop) return {transform_.apply(planes, shape, label_of(0), {})};
  transform_.normalization().require_size(size, shape[0]);
  Rng unused({});
  const Crop crop = crop_of(Resampling::crop({0, 0, size}), 0);
  return {transform_.apply(planes, shape, crop, label_of(0), unused)};
}

std::string checksum_text(std::uint32_t checksum) { return fmt::format("{:08x}", checksum); }

}  // namespace lockstep::predictor
