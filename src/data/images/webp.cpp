// Still WebP images, through libwebp.
#include <webp/decode.h>
#include <webp/encode.h>

#include <algorithm>

#include "data/images/bytes.h"
#include "data/images/codecs.h"

namespace lockstep::inline data {
namespace {

using WebpMemory = Handle<std::uint8_t*, WebPFree>;

class WebpDecoder : public ImageDecoder {
 public:
  WebpDecoder(std::string_view bytes, Colors wanted) : ImageDecoder(bytes, wanted) {
    const std::string_view chunks = bytes_at(file, 0, 8 + little_endian(file, 4, 4));
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(unsigned_bytes(file), file.size(), &features) != VP8_STATUS_OK) {
      fail_damaged("WebP", "its header is damaged");
    }
    if (features.has_animation != 0) {
      fail("this WebP is an animation. Save one of its frames as a still image.");
    }
    describe({features.height, features.width}, false);
    constexpr int kLosslessFormat = 2;
    is_lossy = features.format != kLosslessFormat;
    for (Index chunk = 12; chunk + 8 <= std::ssize(chunks);) {
      const Index length = little_endian(chunks, chunk + 4, 4);
      if (chunks.substr(chunk, 4) == "EXIF") {
        orientation = Orientation::from_exif(chunks.substr(chunk + 8, length));
      }
      chunk += 8 + length + length % 2;
    }
  }

  ImagePart decode(ImageRegion /*region*/, Index /*reduction*/) const override {
    // A few bytes can be a sound image of any size. The library's own buffer takes pages only as
    // they are decoded, so a false claim costs little.
    const WebpMemory pixels(WebPDecodeBGR(unsigned_bytes(file), file.size(), nullptr, nullptr));
    if (!pixels) fail_damaged("WebP", "its data are damaged");
    Image image(size, channels);
    const std::uint8_t* bgr = pixels.get();
    if (channels == 3) {
      std::copy_n(bgr, image.values.size(), image.at(0));
    } else {
      // OpenCV converts these with cvtColor, which has one bit more than gray_level().
      for (std::uint8_t& level : image.values) {
        level = (3735 * bgr[0] + 19235 * bgr[1] + 9798 * bgr[2] + (1 << 14)) >> 15;
        bgr += 3;
      }
    }
    return {std::move(image)};
  }
};

Image gray_as_bgr(const Image& gray) {
  Image image(gray.size, 3);
  for (std::size_t i = 0; i < image.values.size(); ++i) image.values[i] = gray.values[i / 3];
  return image;
}

}  // namespace

std::unique_ptr<ImageDecoder> open_webp(std::string_view file, Colors colors) {
  return std::make_unique<WebpDecoder>(file, colors);
}

std::string encode_webp(const Image& image) {
  if (image.channels == 1) return encode_webp(gray_as_bgr(image));
  const auto width = static_cast<int>(image.size.width);
  const auto height = static_cast<int>(image.size.height);
  WebpMemory file;
  const std::size_t count =
      WebPEncodeLosslessBGR(image.at(0), width, height, 3 * width, OutPointer(file));
  if (count == 0) {
    fail(
        "cannot encode {}x{} pixels as a WebP, whose sides go up to {}. Scale the image down, or "
        "use PNG.",
        width, height, WEBP_MAX_DIMENSION);
  }
  return {reinterpret_cast<const char*>(file.get()), count};
}

}  // namespace lockstep::inline data
