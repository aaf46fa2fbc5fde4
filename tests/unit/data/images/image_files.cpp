#include "unit/data/images/image_files.h"

#include <gif_lib.h>
#include <sys/mman.h>
#include <tiffio.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

// This needs <cstdio> before it.
#include <jpeglib.h>

#include "core/handle.h"
#include "data/images/bytes.h"

namespace lockstep::test {
namespace {

using namespace std::string_literals;

std::string low_byte_first(Index number, int count = 4) {
  std::string bytes;
  for (int i = 0; i < count; ++i) bytes += static_cast<char>(number >> 8 * i);
  return bytes;
}

std::string high_byte_first(Index number) {
  const std::string bytes = low_byte_first(number);
  return {bytes.rbegin(), bytes.rend()};
}

std::string unchecked_png_chunk(const std::string& name, const std::string& body) {
  return high_byte_first(std::ssize(body)) + name + body + high_byte_first(0);
}

std::string riff_chunk(const std::string& name, const std::string& body) {
  return name + low_byte_first(std::ssize(body)) + body;
}

void set_tiff_tags(TIFF* tiff, Size size, int samples, const TiffKind& kind) {
  const auto set = [&](std::uint32_t tag, Index value) {
    TIFFSetField(tiff, tag, static_cast<int>(value));
  };
  set(TIFFTAG_IMAGELENGTH, size.height);
  set(TIFFTAG_IMAGEWIDTH, size.width);
  set(TIFFTAG_SAMPLESPERPIXEL, samples);
  set(TIFFTAG_BITSPERSAMPLE, kind.bits);
  set(TIFFTAG_PHOTOMETRIC, kind.photometric);
  set(TIFFTAG_COMPRESSION, kind.compression);
  set(TIFFTAG_ORIENTATION, kind.orientation);
  set(TIFFTAG_PLANARCONFIG, kind.is_planar ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG);
  if (kind.tile_side > 0) {
    set(TIFFTAG_TILELENGTH, kind.tile_side);
    set(TIFFTAG_TILEWIDTH, kind.tile_side);
  } else {
    set(TIFFTAG_ROWSPERSTRIP, 16);
  }
  if (kind.photometric == PHOTOMETRIC_YCBCR && kind.compression == COMPRESSION_JPEG) {
    set(TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
  } else if (kind.photometric == PHOTOMETRIC_YCBCR) {
    TIFFSetField(tiff, TIFFTAG_YCBCRSUBSAMPLING, 1, 1);
  } else if (kind.photometric == PHOTOMETRIC_PALETTE) {
    std::array<std::array<std::uint16_t, 256>, 3> map{};
    for (int i = 0; i < 3 * 256; ++i) map[i % 3][i / 3] = i / 3 * (i % 3 + 1) << 8;
    TIFFSetField(tiff, TIFFTAG_COLORMAP, map[0].data(), map[1].data(), map[2].data());
  }
}

// The `depth` channels from `first` on. What lies outside the image is 0.
Image tiff_block(const Image& rows, ImageRegion place, Index first, Index depth) {
  Image block(place.size, depth);
  for (Index y = place.top; y < std::min(place.bottom(), rows.size.height); ++y) {
    for (Index x = place.left; x < std::min(place.right(), rows.size.width); ++x) {
      std::copy_n(rows.at(y, x) + first, depth, block.at(y - place.top, x - place.left));
    }
  }
  return block;
}

}  // namespace

Image noise_image(Size size, Index channels) {
  std::mt19937 random(size.area());
  Image image(size, channels);
  std::ranges::generate(image.values, random);
  return image;
}

Image image_of(Size size, Index channels, std::vector<std::uint8_t> values) {
  Image image(size, channels);
  image.values = std::move(values);
  return image;
}

Image cut_out(const Image& image, ImageRegion region) {
  Image part(region.size, image.channels);
  for (Index y = 0; y < region.size.height; ++y) {
    std::copy_n(image.at(region.top + y, region.left), region.size.width * image.channels,
                part.at(y));
  }
  return part;
}

ImageRegion random_region(Size whole, std::mt19937& random) {
  const auto below = [&](Index end) { return static_cast<Index>(random() % end); };
  const Index top = below(whole.height);
  const Index left = below(whole.width);
  return {top, left, {1 + below(whole.height - top), 1 + below(whole.width - left)}};
}

int largest_difference(const Image& actual, const Image& expected) {
  if (actual.size != expected.size || actual.values.size() != expected.values.size()) return 256;
  int largest = 0;
  for (std::size_t i = 0; i < actual.values.size(); ++i) {
    largest = std::max(largest, std::abs(actual.values[i] - expected.values[i]));
  }
  return largest;
}

std::string jpeg_file(const Image& image, const JpegKind& kind) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct state{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&state);
  const Handle<j_compress_ptr, jpeg_destroy_compress> owner(&state);
  std::vector<unsigned char> buffer(4096 + 16 * image.values.size());
  unsigned char* bytes = buffer.data();
  unsigned long count = buffer.size();
  jpeg_mem_dest(&state, &bytes, &count);
  state.image_height = image.size.height;
  state.image_width = image.size.width;
  state.input_components = static_cast<int>(image.channels);
  state.in_color_space = image.channels == 1   ? JCS_GRAYSCALE
                         : image.channels == 3 ? JCS_EXT_BGR
                                               : JCS_CMYK;
  jpeg_set_defaults(&state);
  if (image.channels == 4) jpeg_set_colorspace(&state, JCS_YCCK);
  jpeg_set_quality(&state, 100, TRUE);
  state.comp_info[0].h_samp_factor = kind.chroma_width;
  state.comp_info[0].v_samp_factor = kind.chroma_height;
  state.restart_interval = kind.restart_interval;
  std::vector<jpeg_scan_info> scans;
  if (kind.has_scan_for_each_channel) {
    for (int c = 0; c < image.channels; ++c) scans.push_back({1, {c}, 0, DCTSIZE2 - 1, 0, 0});
    state.scan_info = scans.data();
    state.num_scans = state.input_components;
  }
  if (kind.progressive) jpeg_simple_progression(&state);
  jpeg_start_compress(&state, TRUE);
  if (kind.orientation != 0) {
    const std::string exif = "Exif\0\0II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0"s +
                             low_byte_first(kind.orientation) + low_byte_first(0);
    jpeg_write_marker(&state, JPEG_APP0 + 1, unsigned_bytes(exif), exif.size());
  }
  for (Index y = 0; y < image.size.height; ++y) {
    auto* row = const_cast<JSAMPROW>(image.at(y));
    jpeg_write_scanlines(&state, &row, 1);
  }
  jpeg_finish_compress(&state);
  return {bytes, bytes + count};
}

std::string png_file(Size size, int bits, int color_type, const std::string& rows,
                     const std::string& palette) {
  uLongf count = compressBound(rows.size());
  std::string data(count, '\0');
  compress(reinterpret_cast<Bytef*>(data.data()), &count, unsigned_bytes(rows), rows.size());
  data.resize(count);
  const std::string header = high_byte_first(size.width) + high_byte_first(size.height) +
                             low_byte_first(bits, 1) + low_byte_first(color_type);
  std::string file = "\x89PNG\r\n\x1a\n" + unchecked_png_chunk("IHDR", header);
  if (!palette.empty()) file += unchecked_png_chunk("PLTE", palette);
  file += unchecked_png_chunk("IDAT", data) + unchecked_png_chunk("IEND", "");
  mend_png_checksums(file);
  return file;
}

std::string bmp_file(Size size, int bits, int compression, const std::string& table,
                     const std::string& data) {
  const Index start = 54 + std::ssize(table);
  std::string file = "BM";
  for (const Index field : std::initializer_list<Index>{
           start + std::ssize(data), 0, start, 40, size.width, size.height, 1 + (bits << 16),
           compression, 0, 0, 0, bits <= 8 ? std::ssize(table) / 4 : 0, 0}) {
    file += low_byte_first(field);
  }
  return file + table + data;
}

std::string tiff_file(const Image& rows, const TiffKind& kind) {
  const Handle<TIFF*, TIFFClose> owner(TIFFFdOpen(memfd_create("tiff", 0), "tiff", kind.mode));
  TIFF* tiff = owner.get();
  const auto [height, width] = rows.size;
  const int samples = static_cast<int>(rows.channels) / std::max(kind.bits / 8, 1);
  set_tiff_tags(tiff, {height, width * std::max(8 / kind.bits, 1)}, samples, kind);
  const Index depth = kind.is_planar ? rows.channels / samples : rows.channels;
  const bool is_tiled = kind.tile_side > 0;
  const Size step = is_tiled ? Size{kind.tile_side, kind.tile_side} : Size{16, width};
  const auto write = is_tiled ? TIFFWriteEncodedTile : TIFFWriteEncodedStrip;
  for (Index first = 0, number = 0; first < rows.channels; first += depth) {
    for (Index top = 0; top < height; top += step.height) {
      const Size size = is_tiled ? step : Size{std::min(step.height, height - top), width};
      for (Index left = 0; left < width; left += step.width) {
        Image block = tiff_block(rows, {top, left, size}, first, depth);
        write(tiff, number++, block.at(0), std::ssize(block.values));
      }
    }
  }
  TIFFFlush(tiff);
  std::string file(lseek(TIFFFileno(tiff), 0, SEEK_END), '\0');
  file.resize(pread(TIFFFileno(tiff), file.data(), file.size(), 0));
  return file;
}

std::string with_tiff_tag(std::string file, int tag, Index value, int as) {
  const Index directory = little_endian(file, 4, 4);
  for (Index i = 0; i < little_endian(file, directory, 2); ++i) {
    const Index entry = directory + 2 + 12 * i;
    if (little_endian(file, entry, 2) != tag) continue;
    return file.replace(entry, 12,
                        low_byte_first(as != 0 ? as : tag, 2) + low_byte_first(TIFF_LONG, 2) +
                            low_byte_first(1) + low_byte_first(value));
  }
  throw std::logic_error("the TIFF lacks this tag");
}

std::string gif_file(const Image& indices, const GifKind& kind) {
  std::array<GifColorType, 256> colors{};
  std::array<GifColorType, 2> black{};
  for (int i = 0; i < 256; ++i)
    colors[i] = {GifByteType(i), GifByteType(2 * i), GifByteType(3 * i)};
  const ColorMapObject palette{256, 8, false, colors.data()};
  const ColorMapObject hidden{2, 1, false, black.data()};
  const auto append = [](GifFileType* gif, const GifByteType* bytes, int count) {
    return try_to_append(*static_cast<std::string*>(gif->UserData), bytes, count) ? count : 0;
  };
  const auto [height, width] = indices.size;
  const Size screen = kind.screen.area() > 0 ? kind.screen : indices.size;
  std::string file;
  GifFileType* gif = EGifOpen(&file, append, nullptr);
  EGifSetGifVersion(gif, kind.transparent_index >= 0);
  EGifPutScreenDesc(gif, screen.width, screen.height, 8, 0,
                    kind.has_local_palette ? &hidden : &palette);
  if (kind.transparent_index >= 0) {
    const std::string control = "\1\0\0"s + low_byte_first(kind.transparent_index, 1);
    EGifPutExtension(gif, GRAPHICS_EXT_FUNC_CODE, 4, control.data());
  }
  EGifPutImageDesc(gif, kind.left, kind.top, width, height, kind.interlaced,
                   kind.has_local_palette ? &palette : nullptr);
  Image rows = indices;  // giflib wants to write to them.
  for (int pass = 0; pass < 4; ++pass) {
    for (Index y = 0; y < height; ++y) {
      const int pass_of_row = !kind.interlaced || y % 8 == 0 ? 0 : y % 4 == 0 ? 1 : 2 + y % 2;
      if (pass_of_row == pass) EGifPutLine(gif, rows.at(y), width);
    }
  }
  EGifCloseFile(gif, nullptr);
  return file;
}

std::string webp_animation(const std::string& still, Size canvas, Index top, Index left) {
  const auto pair = [](Index x, Index y) { return low_byte_first(x, 3) + low_byte_first(y, 3); };
  const Size size = EncodedImage(still, Colors::Bgr).size();
  const std::string frame = pair(left / 2, top / 2) + pair(size.width - 1, size.height - 1) +
                            low_byte_first(0) + still.substr(12);
  return riff_chunk(
      "RIFF",
      "WEBP" + riff_chunk("VP8X", low_byte_first(2) + pair(canvas.width - 1, canvas.height - 1)) +
          riff_chunk("ANIM", low_byte_first(0, 6)) + riff_chunk("ANMF", frame));
}

void mend_png_checksums(std::string& file) {
  for (Index chunk = 8; chunk + 12 <= std::ssize(file);) {
    const Index length = big_endian(file, chunk, 4);
    if (chunk + 12 + length > std::ssize(file)) return;
    const uLong checksum = crc32(0, unsigned_bytes(file) + chunk + 4, length + 4);
    file.replace(chunk + 8 + length, 4, high_byte_first(static_cast<Index>(checksum)));
    chunk += length + 12;
  }
}

}  // namespace lockstep::test
