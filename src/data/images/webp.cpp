// WebP images and the first frames of animations, through libwebp.
#include <webp/decode.h>
#include <webp/demux.h>
#include <webp/encode.h>

#include <algorithm>

#include "data/images/bytes.h"
#include "data/images/codecs.h"
#include "data/images/pixels.h"

namespace lockstep::inline data {
namespace {

using WebpMemory = Handle<std::uint8_t*, WebPFree>;

struct WebpFrame {
  std::string_view data;
  ImageRegion place;  // The canvas around it is black.
};

WebPBitstreamFeatures webp_features(std::string_view data) {
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(unsigned_bytes(data), data.size(), &features) != VP8_STATUS_OK) {
    fail_damaged("WebP", "its header is damaged");
  }
  return features;
}

// The library checks that the frame lies inside the canvas.
WebpFrame first_webp_frame(std::string_view file) {
  const WebPData data{unsigned_bytes(file), file.size()};
  const Handle<WebPDemuxer*, WebPDemuxDelete> demuxer(WebPDemux(&data));
  WebPIterator frame;
  if (!demuxer || WebPDemuxGetFrame(demuxer.get(), 1, &frame) == 0) {
    fail_damaged("WebP", "its frames are damaged");
  }
  const Handle<WebPIterator*, WebPDemuxReleaseIterator> owner(&frame);
  return {{reinterpret_cast<const char*>(frame.fragment.bytes), frame.fragment.size},
          {frame.y_offset, frame.x_offset, {frame.height, frame.width}}};
}

class WebpDecoder : public ImageDecoder {
 public:
  WebpDecoder(std::string_view bytes, Colors wanted) : ImageDecoder(bytes, wanted) {
    const std::string_view chunks = bytes_at(file, 0, 8 + little_endian(file, 4, 4));
    const WebPBitstreamFeatures features = webp_features(file);
    describe({features.height, features.width}, false);
    frame_ = features.has_animation != 0 ? first_webp_frame(chunks) : WebpFrame{file, {0, 0, size}};
    require_filled_canvas(frame_.place.size);
    constexpr int kLosslessFormat = 2;
    is_lossy = webp_features(frame_.data).format != kLosslessFormat;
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
    int width = 0;
    int height = 0;
    const WebpMemory pixels(
        WebPDecodeBGR(unsigned_bytes(frame_.data), frame_.data.size(), &width, &height));
    if (!pixels || Size{height, width} != frame_.place.size)
      fail_damaged("WebP", "its data are damaged");
    Image image(size, channels);
    for (Index y = 0; y < height; ++y) {
      const std::uint8_t* bgr = pixels.get() + 3 * y * width;
      std::uint8_t* row = image.at(frame_.place.top + y, frame_.place.left);
      if (channels == 3) {
        std::copy_n(bgr, 3 * width, row);
      } else {
        // OpenCV converts these with cvtColor, which has one bit more than gray_level().
        for (Index x = 0; x < width; ++x, bgr += 3) {
          row[x] = (3735 * bgr[0] + 19235 * bgr[1] + 9798 * bgr[2] + (1 << 14)) >> 15;
        }
      }
    }
    return {std::move(image)};
  }

 private:
  WebpFrame frame_;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_webp(std::string_view file, Colors colors) {
  return std::make_unique<WebpDecoder>(file, colors);
}

std::string encode_webp(const Image& image) {
  if (image.channels == 1) return encode_webp(with_channels(image, 3));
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
