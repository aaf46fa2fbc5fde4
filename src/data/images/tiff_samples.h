// What the samples of a TIFF mean, and how they become pixels of 8 bits.
#pragma once

#include <span>

#include "data/images/tiff_file.h"

namespace lockstep::inline data {

struct TiffSamples {
  enum class Model { MinIsWhite, MinIsBlack, Palette, Rgb, Cmyk, YCbCr };

  // Throws Error for samples that are not those of a picture, such as floats.
  explicit TiffSamples(const TiffFile& tiff);

  // Of the pixels that convert() gives: 1 for grey levels and a palette's indices, and otherwise 3.
  Index channels() const { return model <= Model::Palette ? 1 : 3; }

  // Spreads the first `wanted` samples of a packed row to every `step`th place of `samples`.
  void unpack(const std::uint8_t* row, Index wanted, std::uint16_t* samples, Index step) const;

  // `samples` has `count` of them for each pixel. Labels keep their values, where other samples are
  // scaled to 8 bits.
  void convert(std::span<std::uint16_t> samples, bool are_labels, std::uint8_t* pixels) const;

  Model model = Model::MinIsBlack;
  Index count = 1;  // For each pixel, with any alpha.
  Index bits = 8;
  bool is_premultiplied = false;  // Whether the colours have been multiplied by the alpha.
};

}  // namespace lockstep::inline data
