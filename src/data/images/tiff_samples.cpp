#include "data/images/tiff_samples.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "data/images/codecs.h"

namespace lockstep::inline data {
namespace {

using Model = TiffSamples::Model;

Model tiff_model(const TiffFile& tiff) {
  switch (const auto code =
              tiff.field<std::uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISWHITE)) {
    case PHOTOMETRIC_MINISWHITE: return Model::MinIsWhite;
    case PHOTOMETRIC_MINISBLACK: return Model::MinIsBlack;
    case PHOTOMETRIC_PALETTE: return Model::Palette;
    case PHOTOMETRIC_RGB: return Model::Rgb;
    case PHOTOMETRIC_SEPARATED: return Model::Cmyk;
    case PHOTOMETRIC_YCBCR: return Model::YCbCr;
    default:
      fail(
          "this TIFF holds {}, and not grey, palette, RGB, CMYK or YCbCr pixels. Convert it to "
          "RGB.",
          code >= PHOTOMETRIC_CIELAB && code <= PHOTOMETRIC_ITULAB
              ? "Lab colours"
              : fmt::format("the photometric interpretation {}", code));
  }
}

Index color_samples(Model model) {
  return model <= Model::Palette ? 1 : model == Model::Cmyk ? 4 : 3;
}

void require_unsigned_samples(const TiffFile& tiff, Index bits) {
  const auto format = tiff.field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
  const bool is_unsigned = format == SAMPLEFORMAT_UINT || format == SAMPLEFORMAT_VOID;
  if (is_unsigned && bits >= 1 && bits <= 16) return;
  fail(
      "this TIFF holds {}-bit {}, and only unsigned integers of up to 16 bits have a known range. "
      "Save it with those, or put the values in an HDF5 or .npy file.",
      bits,
      is_unsigned                     ? "integers"
      : format == SAMPLEFORMAT_INT    ? "signed integers"
      : format == SAMPLEFORMAT_IEEEFP ? "floats"
                                      : "complex numbers");
}

// Rounds as Pillow does, which looks up each product with 6 bits after the point.
void bgr_from_ycbcr(const std::uint16_t* sample, std::uint8_t* pixel) {
  const auto part = [&](int c, double weight) {
    return static_cast<int>(std::trunc((sample[c] - 128) * weight * 64 + 0.5));
  };
  const int parts[] = {part(1, 1.772), part(1, -0.34414) + part(2, -0.71414), part(2, 1.402)};
  for (int c = 0; c < 3; ++c) pixel[c] = std::clamp(sample[0] + (parts[c] >> 6), 0, 255);
}

}  // namespace

TiffSamples::TiffSamples(const TiffFile& tiff)
    : model(tiff_model(tiff)),
      count(tiff.field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1)),
      bits(tiff.field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE, 1)) {
  require_unsigned_samples(tiff, bits);
  if (model == Model::YCbCr && count == 1) model = Model::MinIsBlack;
  const Index extras = count - color_samples(model);
  if (extras < 0) fail_damaged("TIFF", "a pixel has too few samples for its colours");
  if (model == Model::Palette && bits > 8) {
    fail("this TIFF has a palette of more than 256 colours. Convert it to RGB.");
  }
  // More samples than an alpha beside a grey level are bands, of which none stands for the image.
  if (extras > (channels() == 1 ? 1 : 3)) {
    fail(
        "this TIFF has {} bands, and does not say that they are colours. Save the ones that you "
        "want as grey or RGB, or put them all in an HDF5 or .npy file.",
        count);
  }
  std::uint16_t named = 0;
  const std::uint16_t* meanings = nullptr;
  TIFFGetField(tiff.get(), TIFFTAG_EXTRASAMPLES, &named, &meanings);
  is_premultiplied =
      extras > 0 && named > 0 && meanings[0] == EXTRASAMPLE_ASSOCALPHA && model != Model::Palette;
}

void TiffSamples::unpack(const std::uint8_t* row, Index wanted, std::uint16_t* samples,
                         Index step) const {
  if (bits == 8) {
    for (Index i = 0; i < wanted; ++i) samples[i * step] = row[i];
  } else if (bits == 16) {
    // libtiff has put these in the machine's byte order.
    for (Index i = 0; i < wanted; ++i) std::memcpy(&samples[i * step], &row[2 * i], 2);
  } else {
    std::uint32_t held = 0;
    for (Index i = 0, held_bits = 0; i < wanted; ++i) {
      for (; held_bits < bits; held_bits += 8) held = held << 8 | *row++;
      held_bits -= bits;
      samples[i * step] = held >> held_bits & ((1 << bits) - 1);
    }
  }
}

void TiffSamples::convert(std::span<std::uint16_t> samples, bool are_labels,
                          std::uint8_t* pixels) const {
  const Index colors = color_samples(model);
  const int largest = (1 << bits) - 1;
  const Index step = count;
  const auto for_each_pixel = [&](const auto& body) {
    for (Index i = 0; i * step < std::ssize(samples); ++i) body(&samples[i * step], i);
  };

  if (model == Model::MinIsWhite) {
    for_each_pixel([&](std::uint16_t* sample, Index) { *sample = largest - *sample; });
  }
  if (are_labels) {
    for_each_pixel([&](const std::uint16_t* sample, Index) {
      require_small_label("TIFF", bits, *std::max_element(sample, sample + colors));
    });
  } else if (bits > 8) {
    for (std::uint16_t& sample : samples) sample >>= bits - 8;
  } else if (bits < 8 && model != Model::Palette) {
    for (std::uint16_t& sample : samples) sample = sample * 255 / largest;
  }
  if (is_premultiplied && !are_labels) {
    for_each_pixel([&](std::uint16_t* sample, Index) {
      const int alpha = sample[colors];
      for (Index c = 0; c < colors; ++c) {
        sample[c] = alpha == 0 ? 0 : std::min(sample[c] * 255 / alpha, 255);
      }
    });
  }

  if (model == Model::Rgb) {
    for_each_pixel([&](const std::uint16_t* sample, Index i) {
      for (int c = 0; c < 3; ++c) pixels[3 * i + c] = sample[2 - c];
    });
  } else if (model == Model::Cmyk) {
    for_each_pixel([&](const std::uint16_t* ink, Index i) {
      for (int c = 0; c < 3; ++c)
        pixels[3 * i + c] = ((255 - ink[2 - c]) * (255 - ink[3]) + 127) / 255;
    });
  } else if (model == Model::YCbCr) {
    for_each_pixel(
        [&](const std::uint16_t* sample, Index i) { bgr_from_ycbcr(sample, &pixels[3 * i]); });
  } else {
    for_each_pixel([&](const std::uint16_t* sample, Index i) { pixels[i] = *sample; });
  }
}

}  // namespace lockstep::inline data
