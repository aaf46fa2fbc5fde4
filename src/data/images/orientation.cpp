#include "data/images/orientation.h"

#include <algorithm>

#include "data/images/bytes.h"

namespace lockstep::inline data {
namespace {

ImageRegion reversed_region(ImageRegion region, Size whole, const Orientation& orientation) {
  if (orientation.reverses_rows) region.top = whole.height - region.bottom();
  if (orientation.reverses_columns) region.left = whole.width - region.right();
  return region;
}

ImageRegion transposed_region(ImageRegion region, const Orientation& orientation) {
  if (!orientation.transposes) return region;
  return {region.left, region.top, orientation.upright(region.size)};
}

}  // namespace

Orientation Orientation::from_code(Index code) {
  return {.transposes = code >= 5 && code <= 8,
          .reverses_rows = code == 3 || code == 4 || code == 7 || code == 8,
          .reverses_columns = code == 2 || code == 3 || code == 6 || code == 7};
}

Orientation Orientation::from_exif(std::string_view exif) {
  constexpr Index kOrientationTag = 0x112;
  constexpr Index kEntryBytes = 12;
  if (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
  if (exif.size() < 8 || !(exif.starts_with("II") || exif.starts_with("MM"))) return {};
  const auto number = exif.starts_with("II") ? little_endian : big_endian;
  const Index directory = number(exif, 4, 4);
  if (directory + 2 > std::ssize(exif)) return {};
  const Index entries =
      std::min(number(exif, directory, 2), (std::ssize(exif) - directory - 2) / kEntryBytes);
  for (Index i = 0; i < entries; ++i) {
    const Index entry = directory + 2 + i * kEntryBytes;
    if (number(exif, entry, 2) == kOrientationTag) return from_code(number(exif, entry + 8, 2));
  }
  return {};
}

Size Orientation::upright(Size stored) const {
  return transposes ? Size{stored.width, stored.height} : stored;
}

ImageRegion Orientation::upright(ImageRegion stored, Size stored_whole) const {
  return reversed_region(transposed_region(stored, *this), upright(stored_whole), *this);
}

ImageRegion Orientation::stored(ImageRegion region, Size stored_whole) const {
  return transposed_region(reversed_region(region, upright(stored_whole), *this), *this);
}

Image Orientation::upright(Image stored) const {
  if (*this == Orientation{}) return stored;
  const Index channels = stored.channels;
  Image image(upright(stored.size), channels);
  const Index width = image.size.width;
  const Index step = (reverses_columns ? -1 : 1) * (transposes ? stored.size.width : 1) * channels;
  for (Index y = 0; y < image.size.height; ++y) {
    const ImageRegion first = this->stored({y, 0, {1, 1}}, stored.size);
    const std::uint8_t* from = stored.at(first.top, first.left);
    std::uint8_t* to = image.at(y);
    for (Index c = 0; c < channels; ++c) {
      for (Index x = 0; x < width; ++x) to[x * channels + c] = from[x * step + c];
    }
  }
  return image;
}

}  // namespace lockstep::inline data
