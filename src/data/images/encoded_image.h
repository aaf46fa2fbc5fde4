// JPEG, PNG, WebP and BMP files, with the pixels that OpenCV gives for them.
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

class ImageDecoder;

// The format is told from the bytes, which must outlive this. Each call throws Error for a file
// that is damaged or cut short, with a message that follows the file's name and a colon.
class EncodedImage {
 public:
  // Reads the header.
  EncodedImage(std::string_view bytes, Colors colors);
  EncodedImage(EncodedImage&&) noexcept;
  EncodedImage& operator=(EncodedImage&&) noexcept;
  ~EncodedImage();

  // Upright, if the file has an EXIF orientation.
  Size size() const;
  Index channels() const;
  // Whether it is a JPEG, or a WebP that is not lossless.
  bool is_lossy() const;

  Image decode() const;
  // What resample() makes of decode(), but for which a JPEG is decoded only as far as needed.
  Image decode(const Resampling& resampling) const;

 private:
  std::unique_ptr<ImageDecoder> decoder_;
};

[[noreturn]] void fail_lossy_labels();

// `format` is "jpg", "jpeg", "png", "webp" or "bmp", and the image has one channel or three.
std::string encode_image(const Image& image, std::string_view format);

}  // namespace lockstep::inline data
