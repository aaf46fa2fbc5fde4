// What each file format provides, and the little that they share.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/handle.h"
#include "data/images/encoded_image.h"
#include "data/images/orientation.h"

namespace lockstep::inline data {

// Up to this many pixels are allocated even where a file holds no data for them.
inline constexpr Index kSmallImagePixels = 1 << 24;

// A piece of an image, and where it starts.
struct ImagePart {
  Image image;
  Index top = 0;
  Index left = 0;
};

// A decoder's constructor reads the header, and checks that the file is whole. Sizes, regions and
// pixels are as the file stores them, and not yet upright.
class ImageDecoder : public AbstractBase {
 public:
  ImageDecoder(std::string_view bytes, Colors wanted) : file(bytes), colors(wanted) {}

  // Decodes at least this region of the image, scaled down by `reduction` with sizes rounded up.
  // The reduction is a power of 2, up to most_reduction. Labels that are stored as colours keep
  // three channels.
  virtual ImagePart decode(ImageRegion region, Index reduction) const = 0;

  const std::string_view file;
  const Colors colors;
  Size size;
  Index channels = 0;
  Orientation orientation;
  Index most_reduction = 1;
  bool is_lossy = false;

 protected:
  // Sets the size and the channels. Refuses a size that is empty or too large.
  void describe(Size claimed, bool has_one_channel);
  // Refuses a file whose data are fewer bytes than any image of its size takes.
  void require_bytes(Index held, Index least) const;
  // Refuses a large canvas of which the first frame fills only a small part.
  void require_filled_canvas(Size frame) const;
};

[[noreturn]] void fail_damaged(std::string_view format, std::string_view reason);

// Refuses a label that does not fit a byte.
void require_small_label(std::string_view format, Index bits, int label);

// The luma of Rec. 601, with the 14 bits that OpenCV's readers use.
inline std::uint8_t gray_level(int blue, int green, int red) {
  return (1868 * blue + 9617 * green + 4899 * red + (1 << 13)) >> 14;
}

std::unique_ptr<ImageDecoder> open_jpeg(std::string_view file, Colors colors);
std::unique_ptr<ImageDecoder> open_png(std::string_view file, Colors colors);
std::unique_ptr<ImageDecoder> open_webp(std::string_view file, Colors colors);
std::unique_ptr<ImageDecoder> open_bmp(std::string_view file, Colors colors);
std::unique_ptr<ImageDecoder> open_tiff(std::string_view file, Colors colors);
std::unique_ptr<ImageDecoder> open_gif(std::string_view file, Colors colors);

std::string encode_jpeg(const Image& image);
std::string encode_png(const Image& image);
std::string encode_webp(const Image& image);
std::string encode_bmp(const Image& image);

}  // namespace lockstep::inline data
