// An image whose size is known, but whose pixels are decoded only as far as a crop needs them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/images/encoded_image.h"

namespace lockstep::inline data {

inline constexpr Index kLargestImageFile = Index{1} << 30;

struct LazyImage {
  Image whole() const { return pixels(Resampling::crop({0, 0, size})); }

  Size size;
  Index channels = 0;
  bool has_colors = false;  // Whether the channels are triples of blue, green and red.
  std::function<Image(const Resampling&)> pixels;
  bool is_lossy = false;  // Whether its file's compression has changed the pixels.
};

// `name` goes in front of errors, unless it is empty.
LazyImage lazy_encoded_image(std::string bytes, Colors colors, const std::string& name);
// Throws Error with `remedy` if there is no such file.
std::string read_image_file(const std::string& path, std::string_view remedy);

// For pixels that are class labels, which resizing must not blend. Throws Error if it is lossy.
LazyImage as_labels(LazyImage lazy_image);

// Resizes bilinearly, as Caffe's new_height and new_width do. A size of 0 x 0 changes nothing.
LazyImage resized(LazyImage lazy_image, Size size);
// Checks a height and a width that are both 0 or both set. `fields` names them in the error.
Size optional_size(Index height, Index width, std::string_view fields);

// Joins frames of one size into one image, which has all their channels in order.
LazyImage stacked(std::vector<LazyImage> frames);

// Cuts a region out of an image in Caffe's order, and puts each pixel's channels together.
template <class Pixel>
BasicImage<Pixel> interleave(const Pixel* planes, const Shape& shape, ImageRegion region) {
  const Index channels = shape[0];
  const Index height = shape[1];
  const Index width = shape[2];
  BasicImage<Pixel> image(region.size, channels);
  for (Index row = 0; row < region.size.height; ++row) {
    for (Index channel = 0; channel < channels; ++channel) {
      const Pixel* from = planes + (channel * height + region.top + row) * width + region.left;
      Pixel* to = image.at(row) + channel;
      for (Index i = 0; i < region.size.width; ++i) to[i * channels] = from[i];
    }
  }
  return image;
}

// Finishes a resampling whose `from` has been cut out already.
Image resample_rest(Image from, Resampling resampling);

}  // namespace lockstep::inline data
