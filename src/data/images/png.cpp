// PNG, through libpng.
#include <png.h>

#include <array>
#include <csetjmp>
#include <cstdio>

#include "data/images/bytes.h"
#include "data/images/codecs.h"

namespace lockstep::inline data {
namespace {

// Owns libpng's state, and turns its errors into Errors. Its warnings are about metadata.
class PngSession {
 public:
  enum class Job { Read, Write };

  explicit PngSession(Job job) : job_(job) {
    const auto create = job == Job::Read ? png_create_read_struct : png_create_write_struct;
    png = create(PNG_LIBPNG_VER_STRING, this, leave, [](png_structp, png_const_charp) {});
    info = png_create_info_struct(png);
    if (info == nullptr) {
      release();
      throw std::bad_alloc();
    }
    png_set_user_limits(png, kMostPixels, kMostPixels);
  }
  PngSession(const PngSession&) = delete;
  PngSession& operator=(const PngSession&) = delete;
  ~PngSession() { release(); }

  // An error jumps out of `calls`, so they must hold nothing that has a destructor.
  void run(const auto& calls) {
    if (setjmp(png_jmpbuf(png)) != 0) {
      if (job_ == Job::Read) fail_damaged("PNG", reason_.data());
      fail("cannot encode a PNG ({}). Scale the image down.", reason_.data());
    }
    calls();
  }

  png_structp png = nullptr;
  png_infop info = nullptr;

 private:
  [[noreturn]] static void leave(png_structp state, png_const_charp message) {
    auto& reason = static_cast<PngSession*>(png_get_error_ptr(state))->reason_;
    std::snprintf(reason.data(), reason.size(), "%s", message);
    png_longjmp(state, 1);
  }

  void release() {
    if (job_ == Job::Read) {
      png_destroy_read_struct(&png, &info, nullptr);
    } else {
      png_destroy_write_struct(&png, &info);
    }
  }

  Job job_;
  std::array<char, 256> reason_{};
};

void take_png_bytes(png_structp png, png_bytep bytes, std::size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) png_error(png, "the data end too early");
  rest.remove_prefix(rest.copy(reinterpret_cast<char*>(bytes), count));
}

void keep_png_bytes(png_structp png, png_bytep bytes, std::size_t count) {
  auto& file = *static_cast<std::string*>(png_get_io_ptr(png));
  if (!try_to_append(file, bytes, count)) png_error(png, "out of memory");
}

// Some versions of libpng take a gamma from a profile that they recognise, and then mix grey
// from linear light. OpenCV's libpng does that only where a gAMA or an sRGB chunk gives the gamma.
void ignore_color_spaces(png_structp png) {
  static constexpr png_byte kNames[] = "iCCP\0cHRM";
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, kNames, sizeof kNames / 5);
}

// `wide` has two bytes for each value, the high one first.
Image narrowed_labels(const Image& wide) {
  Image labels(wide.size, wide.channels / 2);
  for (std::size_t i = 0; i < labels.values.size(); ++i) {
    const int label = wide.values[2 * i] << 8 | wide.values[2 * i + 1];
    require_small_label("PNG", 16, label);
    labels.values[i] = label;
  }
  return labels;
}

class PngDecoder : public ImageDecoder {
 public:
  PngDecoder(std::string_view bytes, Colors wanted) : ImageDecoder(bytes, wanted) {
    if (bytes_at(file, 12, 4) != "IHDR") fail_damaged("PNG", "it does not start with a header");
    depth_ = big_endian(file, 24, 1);
    const Index type = big_endian(file, 25, 1);
    has_palette_ = type == PNG_COLOR_TYPE_PALETTE;
    has_color_ = (type & PNG_COLOR_MASK_COLOR) != 0;
    describe({big_endian(file, 20, 4), big_endian(file, 16, 4)},
             !has_color_ || (has_palette_ && colors == Colors::Labels));

    Index compressed_bytes = 0;
    std::string_view name;
    for (Index chunk = 8; name != "IEND";) {
      const Index length = big_endian(file, chunk, 4);
      name = bytes_at(file, chunk + 4, 4);
      const std::string_view body = bytes_at(file, chunk + 8, length + 4).substr(0, length);
      if (name == "IDAT") compressed_bytes += length;
      if (name == "eXIf") orientation = Orientation::from_exif(body);
      chunk += length + 12;
    }
    constexpr Index kBestDeflateRatio = 1032;
    const Index samples = (has_color_ && !has_palette_ ? 3 : 1) + (type & PNG_COLOR_MASK_ALPHA) / 4;
    require_bytes(compressed_bytes, size.area() * samples * depth_ / 8 / kBestDeflateRatio);
  }

  ImagePart decode(ImageRegion /*region*/, Index /*reduction*/) const override {
    const bool keeps_16_bits = colors == Colors::Labels && depth_ == 16;
    const Index pixel_bytes = keeps_16_bits ? 2 * channels : channels;
    std::string_view rest = file;
    PngSession session(PngSession::Job::Read);
    png_structp png = session.png;
    int passes = 0;
    session.run([&] {
      png_set_read_fn(png, &rest, take_png_bytes);
      ignore_color_spaces(png);
      png_read_info(png, session.info);
      choose_conversions(png);
      passes = png_set_interlace_handling(png);
      png_read_update_info(png, session.info);
      if (static_cast<Index>(png_get_rowbytes(png, session.info)) != size.width * pixel_bytes) {
        png_error(png, "its pixels have an unknown layout");
      }
    });
    Image image(size, pixel_bytes);
    session.run([&] {
      for (int pass = 0; pass < passes; ++pass) {
        for (Index y = 0; y < size.height; ++y) png_read_row(png, image.at(y), nullptr);
      }
      png_read_end(png, nullptr);
    });
    return {keeps_16_bits ? narrowed_labels(image) : std::move(image)};
  }

 private:
  void choose_conversions(png_structp png) const {
    png_set_strip_alpha(png);
    if (colors == Colors::Labels) {
      png_set_packing(png);
    } else {
      png_set_strip_16(png);
      png_set_expand(png);
      if (channels == 3 && !has_color_) png_set_gray_to_rgb(png);
      if (channels == 1 && has_color_)
        png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
    }
    if (channels == 3) png_set_bgr(png);
  }

  Index depth_ = 0;
  bool has_palette_ = false;
  bool has_color_ = false;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_png(std::string_view file, Colors colors) {
  return std::make_unique<PngDecoder>(file, colors);
}

std::string encode_png(const Image& image) {
  constexpr int kRunLengthStrategy = 3;  // zlib's Z_RLE.
  std::string file;
  PngSession session(PngSession::Job::Write);
  png_structp png = session.png;
  session.run([&] {
    png_set_write_fn(png, &file, keep_png_bytes, [](png_structp) {});
    png_set_filter(png, PNG_FILTER_TYPE_BASE, PNG_FILTER_SUB);
    png_set_compression_level(png, 1);
    png_set_compression_strategy(png, kRunLengthStrategy);
    png_set_IHDR(png, session.info, image.size.width, image.size.height, 8,
                 image.channels == 1 ? PNG_COLOR_TYPE_GRAY : PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, session.info);
    png_set_bgr(png);
    for (Index y = 0; y < image.size.height; ++y) png_write_row(png, image.at(y));
    png_write_end(png, nullptr);
  });
  return file;
}

}  // namespace lockstep::inline data
