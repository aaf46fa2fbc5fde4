#include "unit/data/images/image_files.h"

#include <zlib.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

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
