#include "data/images/codecs.h"

#include "core/error.h"

namespace lockstep::inline data {

void ImageDecoder::describe(Size claimed, bool has_one_channel) {
  if (claimed.height <= 0 || claimed.width <= 0) {
    fail("the header claims {}x{} pixels, so the file is damaged. Replace it.", claimed.width,
         claimed.height);
  }
  if (claimed.height > kMostPixels / claimed.width) {
    fail(
        "the header claims {}x{} pixels, and the limit is {} in all. Scale the image down, or "
        "replace the file if it is damaged.",
        claimed.width, claimed.height, kMostPixels);
  }
  size = claimed;
  channels = colors == Colors::Gray || (colors != Colors::Bgr && has_one_channel) ? 1 : 3;
}

void ImageDecoder::require_bytes(Index held, Index least) const {
  if (held >= least) return;
  fail(
      "the header claims {}x{} pixels, which {} cannot hold, so the file is damaged or cut short. "
      "Replace it.",
      size.width, size.height, counted(held, "byte"));
}

void ImageDecoder::require_filled_canvas(Size frame) const {
  if (size.area() <= 4 * frame.area() + kSmallImagePixels) return;
  fail(
      "the header claims {}x{} pixels, but the first frame has only {}x{}, so the file is damaged. "
      "Replace it.",
      size.width, size.height, frame.width, frame.height);
}

void require_small_label(std::string_view format, Index bits, int label) {
  if (label <= 255) return;
  fail("this {}-bit {} holds the label {}, and labels go up to 255. Renumber the classes.", bits,
       format, label);
}

void fail_damaged(std::string_view format, std::string_view reason) {
  fail("cannot decode this {} ({}). Replace the file, or save it again with another program.",
       format, reason);
}

}  // namespace lockstep::inline data
