// JPEG, PNG, WebP and BMP files with the pixels that OpenCV gives, and TIFF and GIF files with
// Pillow's. Of several frames or pages, the image is the first.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "data/images/resample.h"

namespace lockstep::inline data {

enum class Colors {
  Stored,  // Gray or Bgr, whichever the file is.
  Gray,
  Bgr,
  Labels,  // One channel of class numbers: a palette's indices, or else grey levels. Not lossy.
};

// The formats that can be decoded, for messages.
inline constexpr std::string_view kImageFormatNames = "JPEG, PNG, WebP, BMP, TIFF or GIF";

// Whether a file that starts with these bytes is in one of those formats. 32 bytes are enough.
bool is_image(std::string_view start);

class ImageDecoder;

// The format is recognised from the bytes, which must outlive this object. Each call throws Error
// for a file that is damaged or cut short, with a message that follows the file's name and a colon.
class EncodedImage {
 public:
  // Reads the header.
  EncodedImage(std::string_view bytes, Colors colors);
  EncodedImage(EncodedImage&&) noexcept;
  EncodedImage& operator=(EncodedImage&&) noexcept;
  ~EncodedImage();

  // The size after any EXIF orientation has turned the image upright.
  Size size() const;
  Index channels() const;
  // Whether it is a JPEG, or a WebP or a TIFF that is not lossless.
  bool is_lossy() const;

  Image decode() const;
  // Gives what resample() would make of decode(), but decodes a JPEG or a TIFF only as far as
  // needed.
  Image decode(const Resampling& resampling) const;

 private:
  std::unique_ptr<ImageDecoder> decoder_;
};

[[noreturn]] void fail_lossy_labels();

// `format` is "jpg", "jpeg", "png", "webp" or "bmp", and the image has one channel or three.
// Throws Error for any other format.
std::string encode_image(const Image& image, std::string_view format);

}  // namespace lockstep::inline data
