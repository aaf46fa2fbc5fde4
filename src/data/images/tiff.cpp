// The first page of a TIFF, through libtiff. Its pixels are stored in blocks, which are either
// strips of rows or tiles, and only the blocks that a region touches are decoded.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>
#include <vector>

#include "data/images/bytes.h"
#include "data/images/codecs.h"
#include "data/images/pixels.h"
#include "data/images/tiff_samples.h"

namespace lockstep::inline data {
namespace {

// The most bytes of pixels that one byte of the file can stand for.
Index best_tiff_ratio(int compression) {
  switch (compression) {
    case COMPRESSION_NONE: return 1;
    case COMPRESSION_PACKBITS: return 64;
    case COMPRESSION_ADOBE_DEFLATE:
    case COMPRESSION_DEFLATE:
    case COMPRESSION_LZW:
    case COMPRESSION_JPEG:
    case COMPRESSION_OJPEG: return 4096;
    case COMPRESSION_ZSTD: return 1 << 15;  // A block of four bytes repeats a byte 2^17 times.
    default:
      return 1 << 17;  // Rarer codecs have no bound. This admits a blank fax of 2^17 columns.
  }
}

bool is_fax(int compression) {
  return compression == COMPRESSION_CCITTRLE || compression == COMPRESSION_CCITTRLEW ||
         compression == COMPRESSION_CCITTFAX3 || compression == COMPRESSION_CCITTFAX4;
}

// Unlike a vector's, these zeros take no memory until a decoder writes over them.
template <class Value>
Handle<Value*, std::free> untouched_zeros(Index count) {
  Handle<Value*, std::free> zeros(static_cast<Value*>(std::calloc(count, sizeof(Value))));
  if (!zeros) throw std::bad_alloc();
  return zeros;
}

Index whole_blocks(Index extent, Index block) { return (extent + block - 1) / block; }

Image tiff_palette(const TiffFile& tiff, Index bits) {
  std::array<const std::uint16_t*, 3> bgr{};
  if (TIFFGetField(tiff.get(), TIFFTAG_COLORMAP, &bgr[2], &bgr[1], &bgr[0]) == 0) {
    fail_damaged("TIFF", "its palette is missing");
  }
  Image palette(kPaletteSize, 3);
  for (Index i = 0; i < Index{1} << bits; ++i) {
    for (int c = 0; c < 3; ++c) palette.at(0, i)[c] = bgr[c][i] >> 8;
  }
  return palette;
}

class TiffDecoder : public ImageDecoder {
 public:
  TiffDecoder(std::string_view bytes, Colors wanted, const TiffFile& tiff)
      : ImageDecoder(bytes, wanted),
        samples_(tiff),
        compression_(tiff.field<std::uint16_t>(TIFFTAG_COMPRESSION, COMPRESSION_NONE)) {
    const bool has_palette = samples_.model == Model::Palette;
    describe({tiff.field<std::uint32_t>(TIFFTAG_IMAGELENGTH, 0),
              tiff.field<std::uint32_t>(TIFFTAG_IMAGEWIDTH, 0)},
             samples_.channels() == 1 && (!has_palette || colors == Colors::Labels));
    if (TIFFIsCODECConfigured(compression_) == 0) {
      fail("libtiff cannot read compression {} of this TIFF. Save it again with LZW or Deflate.",
           compression_);
    }
    orientation = Orientation::from_code(tiff.field<std::uint16_t>(TIFFTAG_ORIENTATION, 0));
    is_lossy = compression_ == COMPRESSION_JPEG || compression_ == COMPRESSION_OJPEG ||
               compression_ == COMPRESSION_WEBP || samples_.model == Model::YCbCr;
    if (tiff.field<std::uint16_t>(TIFFTAG_PLANARCONFIG, 0) == PLANARCONFIG_SEPARATE) {
      planes_ = samples_.count;
    }
    if (has_palette && colors != Colors::Labels) {
      palette_ = with_channels(tiff_palette(tiff, samples_.bits), channels);
    }
    measure_blocks(tiff);
    require_blocks(tiff);
    if (samples_.model == Model::YCbCr) choose_ycbcr_conversion(tiff);
  }

  ImagePart decode(ImageRegion region, Index /*reduction*/) const override {
    const TiffFile tiff(file);
    if (compression_ == COMPRESSION_ADOBE_DEFLATE || compression_ == COMPRESSION_DEFLATE) {
      // With libdeflate, libtiff silently loses pixels of a last strip that has rows to spare.
      TIFFSetField(tiff.get(), TIFFTAG_DEFLATE_SUBCODEC, DEFLATE_SUBCODEC_ZLIB);
    }
    if (needs_rgba_reader_) return {with_channels(read_as_rgba(tiff), channels)};
    if (compression_ == COMPRESSION_JPEG && planes_ == 1) {
      TIFFSetField(tiff.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
    }
    ImagePart part = read_blocks(tiff, region);
    part.image = palette_.values.empty() ? with_channels(std::move(part.image), channels)
                                         : apply_palette(part.image, palette_);
    return part;
  }

 private:
  using Model = TiffSamples::Model;

  void measure_blocks(const TiffFile& tiff) {
    if (TIFFIsTiled(tiff.get()) == 0) {
      const Index rows = tiff.field<std::uint32_t>(TIFFTAG_ROWSPERSTRIP, UINT32_MAX);
      block_ = {std::clamp<Index>(rows, 1, size.height), size.width};
      return;
    }
    block_ = {tiff.field<std::uint32_t>(TIFFTAG_TILELENGTH, 0),
              tiff.field<std::uint32_t>(TIFFTAG_TILEWIDTH, 0)};
    if (tiff.field<std::uint32_t>(TIFFTAG_IMAGEDEPTH, 1) != 1) {
      fail("this TIFF is a volume. Save one of its slices as an image.");
    }
    // Tiles reach beyond the image, and a small image may have one tile of an ordinary size.
    const Index most = 4 * size.area() + kSmallImagePixels;
    if (block_.height == 0 || block_.width == 0 ||
        whole_blocks(size.height, block_.height) * block_.height >
            most / (whole_blocks(size.width, block_.width) * block_.width)) {
      fail_damaged("TIFF", fmt::format("it claims tiles of {}x{} for {}x{} pixels", block_.width,
                                       block_.height, size.width, size.height));
    }
  }

  // Refuses a file that ends before its blocks do, or whose blocks cannot hold its pixels.
  void require_blocks(const TiffFile& tiff) const {
    TIFF* handle = tiff.get();
    const bool is_tiled = TIFFIsTiled(handle) != 0;
    const std::uint32_t blocks = is_tiled ? TIFFNumberOfTiles(handle) : TIFFNumberOfStrips(handle);
    Index held = 0;
    for (std::uint32_t i = 0; i < blocks; ++i) {
      const std::uint64_t start = TIFFGetStrileOffset(handle, i);
      const std::uint64_t count = TIFFGetStrileByteCount(handle, i);
      // Some programs give an uncompressed last strip the length of a full one.
      const bool may_be_shorter = compression_ == COMPRESSION_NONE && !is_tiled && i + 1 == blocks;
      if (start > file.size() || (count > file.size() - start && !may_be_shorter)) {
        fail_cut_short(file);
      }
      held += static_cast<Index>(std::min<std::uint64_t>(count, file.size() - start));
    }
    // libtiff finds the data of an old-style JPEG by other tags.
    if (compression_ == COMPRESSION_OJPEG || held > std::ssize(file)) held = std::ssize(file);
    const Index pixels = is_tiled ? blocks / planes_ * block_.area() : size.area();
    // Chroma may be subsampled, so only the luma counts.
    const Index samples = samples_.model == Model::YCbCr ? 1 : samples_.count;
    require_bytes(held, pixels * samples * samples_.bits / 8 / best_tiff_ratio(compression_));
    // Even a blank row of a fax takes a bit.
    if (is_fax(compression_)) require_bytes(held, pixels / block_.width / 8);
  }

  // Pillow converts YCbCr in three ways, which round differently.
  void choose_ycbcr_conversion(const TiffFile& tiff) {
    std::uint16_t across = 1;
    std::uint16_t down = 1;
    TIFFGetFieldDefaulted(tiff.get(), TIFFTAG_YCBCRSUBSAMPLING, &across, &down);
    if (compression_ == COMPRESSION_JPEG && planes_ == 1) {
      samples_.model = Model::Rgb;  // libjpeg converts it.
    } else if (compression_ != COMPRESSION_NONE || across * down != 1) {
      needs_rgba_reader_ = true;
    } else if (channels == 1) {
      samples_.model = Model::MinIsBlack;  // The first sample is the grey level.
    }
  }

  // Decodes the block that starts at this pixel.
  static void read_block(const TiffFile& tiff, Index top, Index left, Index plane,
                         std::span<std::uint8_t> to) {
    TIFF* handle = tiff.get();
    const tmsize_t count =
        TIFFIsTiled(handle) != 0
            ? TIFFReadEncodedTile(handle, TIFFComputeTile(handle, left, top, 0, plane), to.data(),
                                  std::ssize(to))
            : TIFFReadEncodedStrip(handle, TIFFComputeStrip(handle, top, plane), to.data(),
                                   std::ssize(to));
    if (count < 0) tiff.report();
  }

  // libtiff reports success for a fax that ends early, and leaves its other rows as they were. A
  // last row that is really decoded cannot begin with both of two opposite marks.
  void read_fax_block(const TiffFile& tiff, Index top, Index left, Index plane,
                      std::span<std::uint8_t> to) const {
    const Index last_row = std::min(block_.height, size.height - top) - 1;
    std::uint8_t& start = to[last_row * whole_blocks(block_.width, 8)];
    for (const std::uint8_t mark : {0x5A, 0xA5}) {
      start = mark;
      read_block(tiff, top, left, plane, to);
      if (start != mark) return;
    }
    fail_damaged("TIFF", "its fax data end before its last row");
  }

  ImagePart read_blocks(const TiffFile& tiff, ImageRegion region) const {
    TIFF* handle = tiff.get();
    const bool is_tiled = TIFFIsTiled(handle) != 0;
    const Index in_plane = samples_.count / planes_;
    const Index row_bytes = whole_blocks(block_.width * in_plane * samples_.bits, 8);
    if (row_bytes != (is_tiled ? TIFFTileRowSize(handle) : TIFFScanlineSize(handle))) {
      fail_damaged("TIFF", "its pixels have an unknown layout");
    }
    const Index block_bytes = block_.height * row_bytes;
    const auto buffer = untouched_zeros<std::uint8_t>(planes_ * block_bytes);
    std::uint8_t* const block = buffer.get();
    std::vector<std::uint16_t> samples;

    const Index first_column = region.left / block_.width * block_.width;
    const Index end_column =
        std::min(whole_blocks(region.right(), block_.width) * block_.width, size.width);
    // The image grows as its blocks decode, so a damaged file takes little memory.
    Image image({0, end_column - first_column}, samples_.channels());
    const Index image_row = image.size.width * image.channels;
    image.values.reserve(region.size.height * image_row);
    for (Index top = region.top / block_.height * block_.height; top < region.bottom();
         top += block_.height) {
      for (Index left = first_column; left < end_column; left += block_.width) {
        for (Index plane = 0; plane < planes_; ++plane) {
          const std::span to(&block[plane * block_bytes], block_bytes);
          is_fax(compression_) ? read_fax_block(tiff, top, left, plane, to)
                               : read_block(tiff, top, left, plane, to);
        }
        image.size.height = std::min(top + block_.height, region.bottom()) - region.top;
        image.values.resize(image.size.height * image_row);
        const Index width = std::min(block_.width, size.width - left);
        samples.resize(width * samples_.count);
        for (Index y = std::max(top, region.top);
             y < std::min(top + block_.height, region.bottom()); ++y) {
          for (Index plane = 0; plane < planes_; ++plane) {
            samples_.unpack(&block[plane * block_bytes + (y - top) * row_bytes], width * in_plane,
                            &samples[plane], planes_);
          }
          samples_.convert(samples, colors == Colors::Labels,
                           image.at(y - region.top, left - first_column));
        }
      }
    }
    return {std::move(image), region.top, first_column};
  }

  // This reader of libtiff's knows the layouts of subsampled chroma.
  Image read_as_rgba(const TiffFile& tiff) const {
    TIFFRGBAImage reader{};
    std::array<char, 1024> reason{};  // libtiff prescribes the length.
    if (TIFFRGBAImageBegin(&reader, tiff.get(), /*stop on error*/ 1, reason.data()) == 0) {
      fail_damaged("TIFF", reason.data());
    }
    const Handle<TIFFRGBAImage*, TIFFRGBAImageEnd> owner(&reader);
    reader.req_orientation = reader.orientation;  // Leaves the pixels as they are stored.
    // The reader clears a whole block before it decodes one, so a large block is tried first.
    if (block_.area() > kSmallImagePixels) {
      const Index bytes =
          TIFFIsTiled(tiff.get()) != 0 ? TIFFTileSize(tiff.get()) : TIFFStripSize(tiff.get());
      read_block(tiff, 0, 0, 0, std::span(untouched_zeros<std::uint8_t>(bytes).get(), bytes));
    }
    const auto packed = untouched_zeros<std::uint32_t>(size.area());
    if (TIFFRGBAImageGet(&reader, packed.get(), size.width, size.height) == 0) tiff.report();
    Image image(size, 3);
    for (std::uint8_t* to = image.at(0);
         const std::uint32_t pixel : std::span(packed.get(), size.area())) {
      *to++ = TIFFGetB(pixel);
      *to++ = TIFFGetG(pixel);
      *to++ = TIFFGetR(pixel);
    }
    return image;
  }

  TiffSamples samples_;
  std::uint16_t compression_;
  Index planes_ = 1;  // Above 1 if each of a pixel's samples lies in a block of its own.
  Size block_;
  Image palette_;  // Empty unless indices must become colours.
  bool needs_rgba_reader_ = false;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_tiff(std::string_view file, Colors colors) {
  return std::make_unique<TiffDecoder>(file, colors, TiffFile(file));
}

}  // namespace lockstep::inline data
