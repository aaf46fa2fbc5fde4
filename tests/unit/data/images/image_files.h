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

// The numbers are libtiff's constants.
struct TiffKind {
  int photometric = 1;
  int compression = 1;
  int bits = 8;
  int tile_side = 0;  // 0 gives strips of 16 rows.
  bool is_planar = false;
  int orientation = 1;
  const char* mode = "wl";  // "b" is for big-endian, and "8" for BigTIFF.
};

// `rows` has a channel for each byte of a pixel, in the file's order. Below 8 bits, it has a column
// for each byte of a row. Index i of a palette is the colour RGB (i, 2i, 3i).
std::string tiff_file(const Image& rows, const TiffKind& kind = {});

// Changes a tag of a little-endian TIFF to this one 32-bit number, and renames it if `as` is given.
std::string with_tiff_tag(std::string file, int tag, Index value, int as = 0);

struct GifKind {
  Size screen;  // Or else the frame's size.
  Index top = 0;
  Index left = 0;
  bool interlaced = false;
  bool has_local_palette = false;
  int transparent_index = -1;
};

// Index i is the colour RGB (i, 2i, 3i). A local palette hides a global one that is black.
std::string gif_file(const Image& indices, const GifKind& kind = {});

// An animation whose one frame is this still WebP. `top` and `left` must be even.
std::string webp_animation(const std::string& still, Size canvas, Index top, Index left);

// Makes the checksums of a PNG's chunks fit their contents.
void mend_png_checksums(std::string& file);

}  // namespace lockstep::test
