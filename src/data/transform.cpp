#include "data/transform.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "data/color_jitter.h"
#include "kernels/unpack.h"

namespace lockstep::inline data {
namespace {

const proto::TransformationParameter& checked(const proto::TransformationParameter& config) {
  check_crop_settings(config);
  check_color_jitter(config.color_jitter());
  check_box_range(box_range(config.random_erasing()), "random_erasing");
  for (const float chance : {config.random_erasing().probability(), config.mix_probability()}) {
    if (!(chance >= 0 && chance <= 1)) fail("a probability must be from 0 to 1.");
  }
  for (const float alpha : {config.mixup_alpha(), config.cutmix_alpha()}) {
    if (!(alpha >= 0 && alpha <= 100)) fail("mixup_alpha and cutmix_alpha must be from 0 to 100.");
  }
  if (config.force_color() && config.force_gray()) fail("use force_color or force_gray, not both.");
  return config;
}

Box to_box(ImageRegion region) {
  return {static_cast<std::int32_t>(region.top), static_cast<std::int32_t>(region.left),
          static_cast<std::int32_t>(region.bottom()), static_cast<std::int32_t>(region.right())};
}

// CutMix's box has its centre anywhere in the image, and is cut off at the edges.
ImageRegion pasted_region(Size image, double share, Rng& rng) {
  const auto span = [&](Index side) {
    const Index centre = rng.below(side);
    const Index length = std::llround(static_cast<double>(side) * std::sqrt(share));
    const Index first = std::max<Index>(centre - length / 2, 0);
    return std::pair{first, std::min(centre - length / 2 + length, side) - first};
  };
  const auto [top, height] = span(image.height);
  const auto [left, width] = span(image.width);
  return {top, left, {height, width}};
}

// Returns the share of the result that is the sample's own.
float choose_mix(const proto::TransformationParameter& config, Size image, ImageEdits& edits,
                 Rng& rng) {
  if (!rng.chance(config.mix_probability())) return 1;
  if (config.cutmix_alpha() == 0 || (config.mixup_alpha() > 0 && rng.chance(0.5))) {
    // A pair gives two mixtures, so each of its samples leads in one.
    const double share = rng.beta(config.mixup_alpha());
    return edits.own_weight = static_cast<float>(std::max(share, 1 - share));
  }
  const ImageRegion pasted = pasted_region(image, rng.beta(config.cutmix_alpha()), rng);
  edits.pasted = to_box(pasted);
  return 1 - static_cast<float>(pasted.size.area()) / static_cast<float>(image.area());
}

template <class Pixel>
void copy_mirrored(const Pixel* from, Index width, Index channels, Pixel* to) {
  const auto copy = [&](auto depth) {
    for (Index x = 0; x < width; ++x)
      std::copy_n(from + (width - 1 - x) * depth, Index{depth}, to + x * depth);
  };
  if (channels == 1) return copy(std::integral_constant<Index, 1>());
  if (channels == 3) return copy(std::integral_constant<Index, 3>());
  copy(channels);
}

}  // namespace

Transform::Transform(const proto::TransformationParameter& config, bool training, ImageTops tops)
    : config_(checked(config)), training_(training), tops_(tops), normalization_(config, training) {
  if (tops.pixels_are_labels && training && config.has_color_jitter())
    fail("its pixels are read as class labels, which color_jitter would change. Remove it here.");
}

Tensor Transform::label(const Label& stored) const {
  if (!tops_.has_label) return label_of(0);
  if (const std::optional<int> number = class_of(stored)) return label_of(exact_float(*number));
  const auto& targets = std::get<std::vector<float>>(stored);
  return targets.size() == 1 ? label_of(targets[0]) : Tensor({std::ssize(targets)}, targets);
}

Crop Transform::choose(Size image, Index channels, Rng& rng) const {
  Crop crop = choose_crop(config_, training_, image, rng);
  const Size mean = normalization_.mean_size();
  if (resizes_whole_image(config_) && crop.resampling.to != mean) {
    const ImageRegion middle = centered(crop.output, mean);
    const Index pad = training_ ? config_.pad() : 0;
    crop.mean_top = middle.top + pad;
    crop.mean_left = middle.left + pad;
  }
  // Images that are to be resized may have any size, as long as the mean covers the crop.
  if (!resizes(config_)) normalization_.require_size(image, channels);
  return crop;
}

Sample Transform::apply(const LazyImage& lazy_image, const Tensor& label, RandomKey key) const {
  Rng rng(key);
  return apply(lazy_image, choose(lazy_image.size, lazy_image.channels, rng), label, rng);
}

Sample Transform::apply(const LazyImage& lazy_image, const Crop& crop, const Tensor& label,
                        Rng& rng) const {
  if (crop.output.area() * lazy_image.channels > 4 * kMostPixels)
    fail("a sample would take more than 1 GiB. Use a smaller crop.");
  Image image = tops_.pixels_are_labels ? as_labels(lazy_image).pixels(crop.resampling)
                                        : lazy_image.pixels(crop.resampling);
  if (training_ && config_.has_color_jitter())
    jitter_colors(image, lazy_image.has_colors, config_.color_jitter(), rng);
  return pack(image, lazy_image.has_colors, crop, label, rng);
}

Sample Transform::apply(const float* planes, const Shape& shape, const Tensor& label,
                        RandomKey key) const {
  if (resizes(config_) || config_.has_color_jitter())
    fail("records of floats cannot be resized or jittered. Store bytes, or only crop them.");
  Rng rng(key);
  return apply(planes, shape, choose({shape[1], shape[2]}, shape[0], rng), label, rng);
}

Sample Transform::apply(const float* planes, const Shape& shape, const Crop& crop,
                        const Tensor& label, Rng& rng) const {
  return pack(interleave(planes, shape, crop.resampling.from), shape[0] % 3 == 0, crop, label, rng);
}

template <class Pixel>
Sample Transform::pack(const BasicImage<Pixel>& image, bool has_colors, const Crop& crop,
                       const Tensor& label, Rng& rng) const {
  const Index channels = image.channels;
  const Size output = crop.output;
  ImageRegion placed = crop.placed;
  if (crop.mirrored) placed.left = output.width - placed.right();
  ImageEdits edits{
      .shown = to_box(crop.pads_with_mean ? placed : ImageRegion{0, 0, output}),
      .mean_start = static_cast<std::int32_t>(normalization_.mean_start(crop, channels))};

  Sample sample;
  auto* const pixels =
      sample.add<Pixel>({{channels, output.height, output.width},
                         std::is_same_v<Pixel, float> ? DataType::Float32 : DataType::Byte,
                         Layout::ChannelsLast});
  const Index length = placed.size.width * channels;
  for (Index row = 0; row < placed.size.height; ++row) {
    Pixel* const line = pixels + ((placed.top + row) * output.width + placed.left) * channels;
    if (crop.mirrored) {
      copy_mirrored(image.at(row), placed.size.width, channels, line);
    } else {
      std::copy_n(image.at(row), length, line);
    }
    if (config_.rgb() && has_colors) {
      for (Index i = 0; i < length; i += 3) std::swap(line[i], line[i + 2]);
    }
    // Seen in a mirror, what moved to the right moves to the left.
    for (Index x = 0; crop.mirrored && config_.is_flow() && x < length; x += channels) {
      for (Index i = x; i < x + channels; i += 2) line[i] = static_cast<Pixel>(255 - line[i]);
    }
  }
  std::ranges::copy(label.values, sample.add({label.shape}));

  const proto::RandomErasingParameter& erasing = config_.random_erasing();
  if (training_ && config_.has_random_erasing() && rng.chance(erasing.probability()))
    edits.erased = to_box(random_box(output, box_range(erasing), rng).value_or(ImageRegion()));
  const float own_share = mixes() ? choose_mix(config_, output, edits, rng) : 1;
  *sample.add<ImageEdits>({{sizeof edits}, DataType::Byte}) = edits;
  if (mixes()) *sample.add({}) = own_share;
  return sample;
}

}  // namespace lockstep::inline data
