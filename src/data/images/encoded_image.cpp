#include "data/images/encoded_image.h"

#include <algorithm>

#include "core/error.h"
#include "data/images/bytes.h"
#include "data/images/codecs.h"
#include "data/images/resampler.h"

namespace lockstep::inline data {
namespace {

using namespace std::string_view_literals;

struct ImageFormat {
  std::string_view signature;  // '?' stands for any byte.
  decltype(&open_jpeg) open;
};

constexpr ImageFormat kImageFormats[] = {
    {"\xff\xd8\xff", open_jpeg}, {"\x89PNG\r\n\x1a\n", open_png},
    {"RIFF????WEBP", open_webp}, {"BM?????????????\0\0\0"sv, open_bmp},
    {"II*\0"sv, open_tiff},      {"MM\0*"sv, open_tiff},
    {"II+\0"sv, open_tiff},  // BigTIFF.
    {"MM\0+"sv, open_tiff},      {"GIF87a", open_gif},
    {"GIF89a", open_gif}};

struct ForeignFormat {
  std::string_view signature;
  std::string_view name;
  std::string_view remedy = "Convert it to one of those.";
};

constexpr ForeignFormat kForeignFormats[] = {
    {"????ftyp", "an AVIF, a HEIC or a video"},
    {"<", "HTML or XML", "It may be the error page of a failed download. Download it again."},
    {"version https://git-lfs", "a Git LFS pointer", "Fetch the image with `git lfs pull`."},
    {"\0\5\26\7"sv, "the metadata that macOS keeps for another file", "Leave it out."}};

// Whether the two agree for as long as both last.
bool fits_signature(std::string_view file, std::string_view signature) {
  const auto [byte, wanted] =
      std::ranges::mismatch(file, signature, [](char a, char b) { return a == b || b == '?'; });
  return byte == file.end() || wanted == signature.end();
}

bool has_signature(std::string_view file, std::string_view signature) {
  return file.size() >= signature.size() && fits_signature(file, signature);
}

std::unique_ptr<ImageDecoder> open_any_image(std::string_view file, Colors colors) {
  if (file.empty()) fail("the file is empty. Copy or download it again.");
  for (const auto& [signature, open] : kImageFormats) {
    if (!fits_signature(file, signature)) continue;
    if (file.size() < signature.size()) fail_cut_short(file);
    return open(file, colors);
  }
  const std::string_view start =
      file.substr(std::min(file.find_first_not_of(" \t\r\n"), file.size()));
  for (const auto& [signature, name, remedy] : kForeignFormats) {
    if (has_signature(start, signature)) {
      fail("the file is {}, and not a {} image. {}", name, kImageFormatNames, remedy);
    }
  }
  fail("the file is not a {} image. Convert it to one of those, or leave it out.",
       kImageFormatNames);
}

Image labels_from_colors(const Image& image) {
  Image labels(image.size, 1);
  for (Index i = 0; i < image.size.area(); ++i) {
    const std::uint8_t* pixel = &image.values[3 * i];
    if (pixel[0] != pixel[1] || pixel[0] != pixel[2]) {
      fail(
          "labels must be a grey or palette image, but the pixel at row {}, column {} has the "
          "colour RGB ({}, {}, {}). Map the colours to class numbers, and save those as a PNG.",
          i / image.size.width, i % image.size.width, pixel[2], pixel[1], pixel[0]);
    }
    labels.values[i] = pixel[0];
  }
  return labels;
}

Index allowed_reduction(const Resampling& resampling, Index most) {
  if (resampling.least_oversampling <= 0) return 1;
  const Size from = resampling.from.size;
  const double oversampling = std::min(static_cast<double>(from.height) / resampling.to.height,
                                       static_cast<double>(from.width) / resampling.to.width);
  Index reduction = most;
  while (reduction > 1 && oversampling < resampling.least_oversampling * reduction) reduction /= 2;
  return reduction;
}

}  // namespace

bool is_image(std::string_view start) {
  return std::ranges::any_of(kImageFormats, [&](const ImageFormat& format) {
    return has_signature(start, format.signature);
  });
}

EncodedImage::EncodedImage(std::string_view bytes, Colors colors)
    : decoder_(open_any_image(bytes, colors)) {
  if (colors == Colors::Labels && is_lossy()) fail_lossy_labels();
}

EncodedImage::EncodedImage(EncodedImage&&) noexcept = default;
EncodedImage& EncodedImage::operator=(EncodedImage&&) noexcept = default;
EncodedImage::~EncodedImage() = default;

Size EncodedImage::size() const { return decoder_->orientation.upright(decoder_->size); }

Index EncodedImage::channels() const {
  return decoder_->colors == Colors::Labels ? 1 : decoder_->channels;
}

bool EncodedImage::is_lossy() const { return decoder_->is_lossy; }

Image EncodedImage::decode() const {
  Image image = decoder_->orientation.upright(decoder_->decode({0, 0, decoder_->size}, 1).image);
  if (image.channels != channels()) return labels_from_colors(image);
  return image;
}

Image EncodedImage::decode(const Resampling& resampling) const {
  // Labels are checked as a whole, and never averaged by the decoder.
  if (decoder_->colors == Colors::Labels) return resample(decode(), resampling);
  check_resampling(resampling, size());
  const Orientation& orientation = decoder_->orientation;
  const Index reduction = allowed_reduction(resampling, decoder_->most_reduction);
  const Size reduced{(decoder_->size.height + reduction - 1) / reduction,
                     (decoder_->size.width + reduction - 1) / reduction};

  // The last reduced row and column reach beyond the image, and turning may put them first.
  Resampling padded = resampling;
  const ImageRegion inside = orientation.upright(
      {0, 0, decoder_->size}, {reduced.height * reduction, reduced.width * reduction});
  padded.from.top += inside.top;
  padded.from.left += inside.left;

  const Resampler resampler(padded, reduction);
  ImagePart part = decoder_->decode(orientation.stored(resampler.needed(), reduced), reduction);
  const ImageRegion place = orientation.upright({part.top, part.left, part.image.size}, reduced);
  return resampler(orientation.upright(std::move(part.image)), place.top, place.left);
}

void fail_lossy_labels() {
  fail(
      "the label image is a JPEG or a lossy WebP or TIFF, whose compression changes the class "
      "numbers. Save the original labels as a PNG.");
}

std::string encode_image(const Image& image, std::string_view format) {
  if ((image.channels != 1 && image.channels != 3) || image.values.empty() ||
      image.size.area() > kMostPixels) {
    fail("cannot encode {}x{} pixels of {}: an image has 1 to {} pixels of 1 or 3 channels.",
         image.size.width, image.size.height, counted(image.channels, "channel"), kMostPixels);
  }
  if (format == "jpg" || format == "jpeg") return encode_jpeg(image);
  if (format == "png") return encode_png(image);
  if (format == "webp") return encode_webp(image);
  if (format == "bmp") return encode_bmp(image);
  fail("cannot encode an image as \"{}\". Use jpg, jpeg, png, webp or bmp.", format);
}

}  // namespace lockstep::inline data
