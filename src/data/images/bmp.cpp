// BMP, with the headers of Windows and the first of OS/2.
#include <algorithm>
#include <array>
#include <bit>

#include "data/images/bytes.h"
#include "data/images/codecs.h"

namespace lockstep::inline data {
namespace {

using BmpColor = std::array<std::uint8_t, 3>;

enum BmpCompression : Index { kBmpPlain, kBmpRuns8, kBmpRuns4, kBmpBitFields };

constexpr Index kBmpFileHeaderBytes = 14;
constexpr Index kBmpOs2HeaderBytes = 12;
constexpr Index kBmpWindowsHeaderBytes = 40;

Index bmp_row_bytes(Index width, Index bits) { return (width * bits + 31) / 32 * 4; }

// The first of the indices in a byte is in its highest bits.
std::uint8_t packed_index(const std::uint8_t* bytes, Index place, Index bits) {
  return bytes[place * bits / 8] >> (8 - bits - place * bits % 8) & ((1 << bits) - 1);
}

// The field's highest 8 bits. Like OpenCV, this pads a narrower field with zeros.
std::uint8_t bit_field(std::uint32_t pixel, std::uint32_t mask) {
  return mask == 0 ? 0 : (pixel & mask) << std::countl_zero(mask) >> 24;
}

class BmpDecoder : public ImageDecoder {
 public:
  BmpDecoder(std::string_view bytes, Colors wanted) : ImageDecoder(bytes, wanted) {
    const Index header_bytes = little_endian(file, 14, 4);
    const bool is_os2 = header_bytes == kBmpOs2HeaderBytes;
    if (!is_os2 && (header_bytes < kBmpWindowsHeaderBytes || header_bytes > 124)) {
      fail_damaged("BMP", "its header is of an unknown kind");
    }
    const Index side_bytes = is_os2 ? 2 : 4;
    const Index width = static_cast<std::int32_t>(little_endian(file, 18, side_bytes));
    const Index height =
        static_cast<std::int32_t>(little_endian(file, 18 + side_bytes, side_bytes));
    is_top_down_ = height < 0;
    bits_ = little_endian(file, 20 + 2 * side_bytes, 2);
    const Index compression = is_os2 ? kBmpPlain : little_endian(file, 30, 4);
    choose_layout(compression);
    truncates_gray_ = compression == kBmpBitFields && bits_ == 32 && header_bytes >= 56;
    if (has_palette()) {
      read_palette(kBmpFileHeaderBytes + header_bytes, is_os2 ? 0 : little_endian(file, 46, 4),
                   is_os2 ? 3 : 4);
    }
    const bool is_gray = std::ranges::all_of(palette_, [](const BmpColor& color) {
      return color[0] == color[1] && color[0] == color[2];
    });
    describe({std::abs(height), width}, has_palette() && (is_gray || colors == Colors::Labels));

    start_ = little_endian(file, 10, 4);
    if (has_runs_) {
      // Runs hold under 128 pixels a byte. Only skips hold more, which a small image may do freely.
      require_bytes(std::ssize(file), (size.area() - kSmallImagePixels) / 128);
      for_each_run([](Index, Index, std::uint8_t) {});
    } else {
      bytes_at(file, start_, size.height * bmp_row_bytes(size.width, bits_));
    }
  }

  ImagePart decode(ImageRegion /*region*/, Index /*reduction*/) const override {
    Image image(size, channels);
    const auto pixel = [&](Index row, Index x) {
      return image.at(is_top_down_ ? row : size.height - 1 - row, x);
    };
    const auto paint = [&](Index row, Index x, std::uint8_t index) {
      if (colors == Colors::Labels) {
        *pixel(row, x) = index;
      } else {
        store(palette_[index], pixel(row, x));
      }
    };
    if (has_runs_) {
      for (Index i = 0; i < size.area(); ++i) paint(i / size.width, i % size.width, 0);
      for_each_run(paint);
      return {std::move(image)};
    }
    for (Index row = 0; row < size.height; ++row) {
      const std::uint8_t* line =
          unsigned_bytes(file) + start_ + row * bmp_row_bytes(size.width, bits_);
      if (bits_ == 24 && channels == 3) {
        std::copy_n(line, 3 * size.width, pixel(row, 0));
      } else if (has_palette()) {
        for (Index x = 0; x < size.width; ++x) paint(row, x, packed_index(line, x, bits_));
      } else {
        for (Index x = 0; x < size.width; ++x) store(color_of(line + x * bits_ / 8), pixel(row, x));
      }
    }
    return {std::move(image)};
  }

 private:
  bool has_palette() const { return bits_ <= 8; }

  void choose_layout(Index compression) {
    has_runs_ =
        (compression == kBmpRuns8 && bits_ == 8) || (compression == kBmpRuns4 && bits_ == 4);
    if (compression == kBmpBitFields && (bits_ == 16 || bits_ == 32)) {
      for (int c = 0; c < 3; ++c) masks_[2 - c] = little_endian(file, 54 + 4 * c, 4);
    } else if (compression == kBmpPlain && bits_ == 16) {
      masks_ = {0x1f, 0x3e0, 0x7c00};
    } else if (!has_runs_ &&
               !(compression == kBmpPlain &&
                 (bits_ == 1 || bits_ == 4 || bits_ == 8 || bits_ == 24 || bits_ == 32))) {
      fail_damaged("BMP", fmt::format("compression {} with {} bits a pixel", compression, bits_));
    }
  }

  void read_palette(Index offset, Index count, Index entry_bytes) {
    if (count > std::ssize(palette_)) fail_damaged("BMP", "its palette is too long");
    for (Index i = 0; i < (count == 0 ? Index{1} << bits_ : count); ++i) {
      std::ranges::copy(bytes_at(file, offset + i * entry_bytes, 3), palette_[i].begin());
    }
  }

  BmpColor color_of(const std::uint8_t* bytes) const {
    std::uint32_t pixel = 0;
    for (Index i = 0; i < bits_ / 8; ++i) pixel |= std::uint32_t{bytes[i]} << 8 * i;
    return {bit_field(pixel, masks_[0]), bit_field(pixel, masks_[1]), bit_field(pixel, masks_[2])};
  }

  void store(const BmpColor& color, std::uint8_t* pixel) const {
    if (channels == 3) {
      std::ranges::copy(color, pixel);
    } else if (truncates_gray_) {
      *pixel = static_cast<std::uint8_t>(0.299F * color[2] + 0.587F * color[1] + 0.114F * color[0]);
    } else {
      *pixel = gray_level(color[0], color[1], color[2]);
    }
  }

  // Calls paint(stored row, column, index) for each pixel that run-length coding gives.
  void for_each_run(const auto& paint) const {
    enum Escape { kEndOfRow, kEndOfImage, kSkip };
    Index next = start_;
    const auto take = [&](Index count) {
      next += count;
      return unsigned_bytes(bytes_at(file, next - count, count));
    };
    for (Index row = 0, x = 0;;) {
      const std::uint8_t* code = take(2);
      if (code[0] > 0 || code[1] > kSkip) {
        const bool repeats = code[0] > 0;
        const Index count = repeats ? code[0] : code[1];
        const std::uint8_t* indices = repeats ? code + 1 : take((count * bits_ + 15) / 16 * 2);
        if (row >= size.height) fail_damaged("BMP", "a run lies outside the image");
        // Some programs code the padding of a row too.
        for (Index i = 0; i < count && x < size.width; ++i) {
          paint(row, x++, packed_index(indices, repeats ? i % (8 / bits_) : i, bits_));
        }
      } else if (code[1] == kEndOfRow) {
        ++row;
        x = 0;
      } else if (code[1] == kSkip) {
        const std::uint8_t* skip = take(2);
        x += skip[0];
        row += skip[1];
      } else {
        return;
      }
    }
  }

  Index start_ = 0;
  Index bits_ = 0;
  bool is_top_down_ = false;
  bool has_runs_ = false;
  bool truncates_gray_ = false;  // OpenCV does not round where the header has four bit fields.
  std::array<std::uint32_t, 3> masks_{0xff, 0xff00, 0xff0000};
  std::array<BmpColor, 256> palette_{};
};

}  // namespace

std::unique_ptr<ImageDecoder> open_bmp(std::string_view file, Colors colors) {
  return std::make_unique<BmpDecoder>(file, colors);
}

std::string encode_bmp(const Image& image) {
  const Index bits = 8 * image.channels;
  const Index row_bytes = bmp_row_bytes(image.size.width, bits);
  const Index palette_colors = image.channels == 1 ? 256 : 0;
  const Index start = kBmpFileHeaderBytes + kBmpWindowsHeaderBytes + 4 * palette_colors;
  std::string file(start + image.size.height * row_bytes, '\0');
  const auto put = [&](Index offset, Index count, Index number) {
    for (Index i = 0; i < count; ++i) file[offset + i] = static_cast<char>(number >> 8 * i);
  };
  file.replace(0, 2, "BM");
  put(2, 4, std::ssize(file));
  put(10, 4, start);
  put(14, 4, kBmpWindowsHeaderBytes);
  put(18, 4, image.size.width);
  put(22, 4, image.size.height);
  put(26, 2, 1);  // Planes.
  put(28, 2, bits);
  for (Index i = 0; i < palette_colors; ++i) put(54 + 4 * i, 3, i * 0x010101);
  for (Index row = 0; row < image.size.height; ++row) {
    std::copy_n(image.at(image.size.height - 1 - row), image.size.width * image.channels,
                &file[start + row * row_bytes]);
  }
  return file;
}

}  // namespace lockstep::inline data
