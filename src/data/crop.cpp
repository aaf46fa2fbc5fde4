#include "data/crop.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace lockstep::inline data {
namespace {

using CropSettings = proto::TransformationParameter;

// The fixed crops' offsets, in quarters of the margin: corners, centre, and then more_fix_crop's.
ImageRegion at_fixed_place(Size part, Size image, bool more, Rng& rng) {
  constexpr std::array kRows{0, 0, 4, 4, 2, 0, 4, 2, 2, 1, 1, 3, 3};
  constexpr std::array kColumns{0, 4, 0, 4, 2, 2, 2, 0, 4, 1, 3, 1, 3};
  const Index choice = rng.below(more ? 13 : 5);
  return {(image.height - part.height) / 4 * kRows[choice],
          (image.width - part.width) / 4 * kColumns[choice], part};
}

ImageRegion training_place(const CropSettings& config, Size part, Size image, Rng& rng) {
  return config.fix_crop() ? at_fixed_place(part, image, config.more_fix_crop(), rng)
                           : anywhere(part, image, rng);
}

ImageRegion multi_scale_region(const CropSettings& config, Size image, Rng& rng) {
  std::vector<float> ratios(config.scale_ratios().begin(), config.scale_ratios().end());
  if (ratios.empty()) ratios = {1, 0.875F, 0.75F, 0.66F};
  const auto side = [&](Index i, Index most) {
    const Index crop = config.crop_size();
    const auto scaled =
        static_cast<Index>(static_cast<float>(std::min(image.height, image.width)) * ratios[i]);
    return std::clamp<Index>(std::abs(scaled - crop) <= 2 ? crop : scaled, 1, most);
  };
  std::vector<Size> sizes;
  for (Index i = 0; i < std::ssize(ratios); ++i) {
    for (Index k = 0; k < std::ssize(ratios); ++k) {
      if (std::abs(i - k) <= config.max_distort())
        sizes.push_back({side(i, image.height), side(k, image.width)});
    }
  }
  return training_place(config, sizes[rng.below(std::ssize(sizes))], image, rng);
}

ImageRegion original_image_region(bool training, Size image, Rng& rng) {
  const Size most{std::max<Index>(image.height / 8 * 7, 1),
                  std::max<Index>(image.width / 8 * 7, 1)};
  if (!training) return {image.height / 14, image.width / 14, most};
  const std::optional<ImageRegion> box = random_box(image, {0.6, 1, 0.8, 1.25}, rng);
  return box ? *box : anywhere(most, image, rng);
}

ImageRegion resized_crop_region(const BoxRange& range, Size image, Rng& rng) {
  if (const std::optional<ImageRegion> box = random_box(image, range, rng)) return *box;
  const auto at_most = [](double wanted, Index side) {
    return std::clamp<Index>(std::llround(wanted), 1, side);
  };
  return centered({at_most(static_cast<double>(image.width) / range.least_aspect, image.height),
                   at_most(static_cast<double>(image.height) * range.most_aspect, image.width)},
                  image);
}

Size with_shorter_side(Size image, Index side) {
  const Index shorter = std::min(image.height, image.width);
  const Size result{image.height * side / shorter, image.width * side / shorter};
  if (result.area() > kMostPixels)
    fail("the image of {}x{} is too narrow to resize.", image.height, image.width);
  return result;
}

Size resized_size(const CropSettings& config, Size image) {
  if (config.resize_height() > 0) return {config.resize_height(), config.resize_width()};
  if (config.resize_shorter() > 0) return with_shorter_side(image, config.resize_shorter());
  return config.has_random_resized_crop() ? with_shorter_side(image, config.crop_size()) : image;
}

// Resizes the whole image if need be, pads it, and cuts the result out of that.
Crop plain_crop(const CropSettings& config, bool training, Size image, Rng& rng) {
  const Index side = config.crop_size();
  const Size whole = resized_size(config, image);
  const Size output = side > 0 ? Size{side, side} : whole;
  const Index pad = training ? config.pad() : 0;
  const Size padded{whole.height + 2 * pad, whole.width + 2 * pad};
  if (output.height > padded.height || output.width > padded.width) {
    fail("crop_size is {}, but the image is {}x{}. Use a smaller crop, or set resize_shorter.",
         side, whole.height, whole.width);
  }
  if (pad >= std::min(output.height, output.width))
    fail("pad is {}, but the crop is {}x{}. Use less.", pad, output.height, output.width);

  const ImageRegion cut = training && !config.center_crop()
                              ? training_place(config, output, padded, rng)
                              : centered(output, padded, config.round_crop());
  const Index top = std::max<Index>(cut.top - pad, 0);
  const Index left = std::max<Index>(cut.left - pad, 0);
  const ImageRegion window{top,
                           left,
                           {std::min(cut.bottom() - pad, whole.height) - top,
                            std::min(cut.right() - pad, whole.width) - left}};
  // Decoding a JPEG at twice the result's size or more costs no quality.
  const double oversampling = config.antialias() ? 2 : 0;
  Crop crop(whole == image
                ? Resampling::crop(window)
                : Resampling{{0, 0, image}, whole, window, filter_of(config), oversampling});
  crop.output = output;
  crop.placed = {top + pad - cut.top, left + pad - cut.left, window.size};
  crop.pads_with_mean = false;
  crop.mean_top = cut.top;
  crop.mean_left = cut.left;
  return crop;
}

Crop unmirrored_crop(const CropSettings& config, bool training, Size image, Rng& rng) {
  const Size square{config.crop_size(), config.crop_size()};
  if (config.original_image()) {
    const ImageRegion region = original_image_region(training, image, rng);
    return Crop(Resampling::resize(region, square, Filter::Bicubic));
  }
  if (training && config.multi_scale())
    return Crop(
        Resampling::resize(multi_scale_region(config, image, rng), square, Filter::Bilinear));
  if (training && config.has_random_resized_crop()) {
    const ImageRegion region =
        resized_crop_region(box_range(config.random_resized_crop()), image, rng);
    Resampling resampling = Resampling::resize(region, square, filter_of(config));
    resampling.least_oversampling = config.antialias() ? 1 : 0;
    return Crop(resampling);
  }
  return plain_crop(config, training, image, rng);
}

}  // namespace

void check_box_range(const BoxRange& range, std::string_view field) {
  if (!(range.least_area > 0 && range.least_area <= range.most_area && range.most_area <= 1))
    fail("{} needs 0 < min_area <= max_area <= 1.", field);
  if (!(range.least_aspect >= 1e-3 && range.least_aspect <= range.most_aspect &&
        range.most_aspect <= 1e3))
    fail("{} needs 0.001 <= min_aspect <= max_aspect <= 1000.", field);
}

void check_crop_settings(const CropSettings& config) {
  constexpr std::uint32_t kLongestSide = 1 << 14;
  constexpr int kMostRatios = 100;
  if (std::max({config.crop_size(), config.resize_shorter(), config.pad()}) > kLongestSide)
    fail("crop_size, resize_shorter and pad can be {} at most.", kLongestSide);
  const auto [least, most] = std::minmax({config.resize_height(), config.resize_width()});
  if (most > 0 && (least == 0 || most > kLongestSide || config.resize_shorter() > 0)) {
    fail("give both resize_height and resize_width, from 1 to {}, or else resize_shorter.",
         kLongestSide);
  }
  const int scalings =
      config.multi_scale() + config.original_image() + config.has_random_resized_crop();
  if (scalings + (config.pad() > 0) + config.center_crop() > 1)
    fail("use only one of multi_scale, original_image, random_resized_crop, pad and center_crop.");
  if (config.center_crop() && config.fix_crop()) fail("use only one of center_crop and fix_crop.");
  if (scalings > 0 && config.crop_size() == 0)
    fail("multi_scale, original_image and random_resized_crop need a crop_size.");
  if (config.has_random_resized_crop())
    check_box_range(box_range(config.random_resized_crop()), "random_resized_crop");
  if (!config.multi_scale()) return;
  const auto is_share = [](float ratio) { return ratio > 0 && ratio <= 1; };
  if (!std::ranges::all_of(config.scale_ratios(), is_share) ||
      config.scale_ratios_size() > kMostRatios)
    fail("multi_scale takes up to {} scale_ratios, above 0 and at most 1.", kMostRatios);
  if (config.max_distort() < 0) fail("max_distort must not be negative.");
}

bool resizes(const CropSettings& config) {
  return config.multi_scale() || config.original_image() || config.has_random_resized_crop() ||
         resizes_whole_image(config);
}

bool resizes_whole_image(const CropSettings& config) {
  return config.resize_shorter() > 0 || config.resize_height() > 0;
}

void refuse_crop_settings(const CropSettings& config) {
  if (resizes(config) || config.fix_crop() || config.center_crop() || config.pad() > 0) {
    fail(
        "this layer chooses its own crops. Remove multi_scale, fix_crop, original_image, pad, "
        "center_crop, random_resized_crop, resize_shorter and resize_height.");
  }
}

Crop choose_crop(const CropSettings& config, bool training, Size image, Rng& rng) {
  Crop crop = unmirrored_crop(config, training, image, rng);
  crop.mirrored = config.mirror() && rng.below(2) == 1;
  return crop;
}

std::optional<ImageRegion> random_box(Size image, const BoxRange& range, Rng& rng) {
  for (int tries = 0; tries < 10; ++tries) {
    const double area =
        static_cast<double>(image.area()) * rng.between(range.least_area, range.most_area);
    const double aspect =
        std::exp(rng.between(std::log(range.least_aspect), std::log(range.most_aspect)));
    const Size size{std::llround(std::sqrt(area / aspect)), std::llround(std::sqrt(area * aspect))};
    if (size.area() > 0 && size.height <= image.height && size.width <= image.width)
      return anywhere(size, image, rng);
  }
  return std::nullopt;
}

ImageRegion anywhere(Size part, Size image, Rng& rng) {
  return {rng.below(image.height - part.height + 1), rng.below(image.width - part.width + 1), part};
}

ImageRegion centered(Size part, Size image, bool rounds_to_even) {
  const auto half = [&](Index margin) {
    return rounds_to_even ? std::lrint(static_cast<double>(margin) / 2) : margin / 2;
  };
  return {half(image.height - part.height), half(image.width - part.width), part};
}

Filter filter_of(const CropSettings& config) {
  const bool is_cubic = config.interpolation() == CropSettings::BICUBIC;
  if (!config.antialias()) return is_cubic ? Filter::Bicubic : Filter::Bilinear;
  if (config.resize_like_torch()) return is_cubic ? Filter::TorchBicubic : Filter::TorchBilinear;
  return is_cubic ? Filter::AntialiasedBicubic : Filter::AntialiasedBilinear;
}

}  // namespace lockstep::inline data
