// Images for tests, and files of the kinds that encode_image() does not write.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "data/images/encoded_image.h"

namespace lockstep::test {

Image noise_image(Size size, Index channels);
Image image_of(Size size, Index channels, std::vector<std::uint8_t> values);
Image cut_out(const Image& image, ImageRegion region);
ImageRegion random_region(Size whole, std::mt19937& random);

// Of any two values in the same place. 256 if the shapes differ.
int largest_difference(const Image& actual, const Image& expected);

struct JpegKind {
  int chroma_width = 2;  // In pixels.
  int chroma_height = 2;
  bool progressive = false;
  int restart_interval = 0;
  int orientation = 0;  // EXIF's code, or 0 for no EXIF data.
  bool has_scan_for_each_channel = false;
};

// At quality 100. Four channels are stored as YCCK.
std::string jpeg_file(const Image& image, const JpegKind& kind = {});

// `rows` are packed, and each starts with the byte that names its filter.
std::string png_file(Size size, int bits, int color_type, const std::string& rows,
                     const std::string& palette = "");

// `table` is the palette or the bit fields. A negative height puts the top row first.
std::string bmp_file(Size size, int bits, int compression, const std::string& table,
                     const std::string& data);

// Makes the checksums of a PNG's chunks fit their contents.
void mend_png_checksums(std::string& file);

}  // namespace lockstep::test
