// How a file's pixels must be turned to stand upright, as its EXIF data say.
#pragma once

#include <string_view>

#include "data/images/image.h"

namespace lockstep::inline data {

// The transposition comes first.
struct Orientation {
  // From the value of EXIF's and TIFF's tag. A code outside 2 to 8 leaves an image as it is.
  static Orientation from_code(Index code);
  // Data that are damaged or name no orientation leave an image as it is.
  static Orientation from_exif(std::string_view exif);

  Size upright(Size stored) const;
  ImageRegion upright(ImageRegion stored, Size stored_whole) const;
  Image upright(Image stored) const;
  ImageRegion stored(ImageRegion region, Size stored_whole) const;

  bool operator==(const Orientation&) const = default;

  bool transposes = false;
  bool reverses_rows = false;
  bool reverses_columns = false;
};

// What precedes the EXIF data in a JPEG, and in some files of other formats.
inline constexpr std::string_view kExifPrefix{"Exif\0\0", 6};

}  // namespace lockstep::inline data
