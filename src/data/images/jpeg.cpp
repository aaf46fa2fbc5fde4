// JPEG, through libjpeg-turbo, which can leave out rows, columns and fine detail.
#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// This needs <cstdio> before it.
#include <jpeglib.h>

// The numbers of the messages depend on the settings in <jpeglib.h>.
#include <jerror.h>

#include "data/images/bytes.h"
#include "data/images/codecs.h"

namespace lockstep::inline data {
namespace {

// Owns libjpeg's state, and turns its errors into Errors. Its warnings are about damage that it
// decodes past, as it does for Pillow and OpenCV, so they count only where the file has run out.
template <class State>
class JpegSession : jpeg_error_mgr {
 public:
  // `file` is the one to be read, if any.
  explicit JpegSession(std::string_view file = {}) : file_(file) {
    state.err = jpeg_std_error(this);
    error_exit = leave;
    emit_message = [](j_common_ptr common, int level) {
      if (level < 0 && static_cast<JpegSession*>(common->err)->lacks_data()) leave(common);
    };
  }
  JpegSession(const JpegSession&) = delete;
  JpegSession& operator=(const JpegSession&) = delete;
  ~JpegSession() { jpeg_destroy(common()); }

  // An error jumps out of `calls`, so they must hold nothing that has a destructor.
  void run(const auto& calls) {
    if (setjmp(landing_) != 0) report();
    calls();
  }

  State state{};

 protected:
  // Whether a missing end marker is harmless, since libjpeg would warn of any missing data.
  bool may_lack_end_marker = false;
  bool has_run_out = false;

 private:
  // Judges the latest warning. At the end of the file, libjpeg makes up the missing marker.
  bool lacks_data() {
    if (msg_code == JWRN_JPEG_EOF) has_run_out = true;
    return has_run_out &&
           (!may_lack_end_marker || msg_code == JWRN_HIT_MARKER || msg_code == JWRN_MUST_RESYNC);
  }

  [[noreturn]] static void leave(j_common_ptr common) {
    std::longjmp(static_cast<JpegSession*>(common->err)->landing_, 1);
  }

  [[noreturn]] void report() {
    if (has_run_out) fail_cut_short(file_);
    char reason[JMSG_LENGTH_MAX];
    format_message(common(), reason);
    if (state.is_decompressor) fail_damaged("JPEG", reason);
    fail("cannot encode a JPEG ({}). Scale the image down, or use PNG.", reason);
  }

  j_common_ptr common() { return reinterpret_cast<j_common_ptr>(&state); }

  std::string_view file_;
  std::jmp_buf landing_;
};

struct JpegReading : JpegSession<jpeg_decompress_struct> {
  explicit JpegReading(std::string_view file) : JpegSession(file) {
    run([&] {
      jpeg_create_decompress(&state);
      jpeg_mem_src(&state, unsigned_bytes(file), file.size());
      jpeg_read_header(&state, TRUE);
      may_lack_end_marker = !state.arith_code && !jpeg_has_multiple_scans(&state);
    });
  }

  // Goes through all the data at the lowest scale, for the Error that they may give.
  void verify() {
    state.scale_num = 1;
    state.scale_denom = DCTSIZE;
    run([&] { jpeg_start_decompress(&state); });
    std::vector<JSAMPLE> samples(std::size_t{state.output_width} * state.output_components);
    JSAMPROW row = samples.data();
    run([&] {
      while (state.output_scanline < state.output_height) jpeg_read_scanlines(&state, &row, 1);
    });
    try {
      run([&] { jpeg_finish_decompress(&state); });
    } catch (const Error&) {
      // The pixels are all there, so the file may end within a segment that follows them.
      if (!has_run_out) throw;
    }
  }
};

struct JpegMarkers {
  std::string_view exif;
  // Whether the last scan leads straight to the marker that ends the image. If not, only decoding
  // tells whether the file is cut short, or damaged beyond repair, or neither.
  bool ends_well = false;
};

JpegMarkers walk_jpeg_markers(std::string_view file) {
  constexpr Index kStartOfImage = 0xd8;
  constexpr Index kStartOfScan = 0xda;
  constexpr Index kMostScans = 1000;  // Each is a pass over the image, and encoders write about 10.
  std::string_view exif;
  Index scans = 0;
  bool is_in_scan = false;
  bool starts_again = false;  // As where a whole download follows an interrupted one.
  for (std::size_t next = file.find('\xff', 2); next < file.size() - 1;
       next = file.find('\xff', next)) {
    const Index marker = big_endian(file, static_cast<Index>(++next), 1);
    if (marker == JPEG_EOI) return {exif, is_in_scan && !starts_again};
    if (marker <= 1 || marker == 0xff || (marker >= JPEG_RST0 && marker < kStartOfImage)) continue;
    if (marker == kStartOfImage) {
      starts_again = true;
      continue;
    }
    is_in_scan = marker == kStartOfScan;
    const auto start = static_cast<Index>(next + 1);
    if (start + 2 > std::ssize(file)) break;
    const Index length = std::max<Index>(big_endian(file, start, 2), 2);
    const std::string_view body = file.substr(start + 2, length - 2);
    if (marker == JPEG_APP0 + 1 && scans == 0 && exif.empty() && body.starts_with(kExifPrefix)) {
      exif = body;
    }
    if (marker == kStartOfScan && ++scans > kMostScans) fail_damaged("JPEG", "too many scans");
    next = start + length;
  }
  return {exif, false};
}

// The inks are stored inverted, as Adobe's programs write them.
Image from_inks(const Image& inks, Index channels) {
  Image image(inks.size, channels);
  for (Index i = 0; i < inks.size.area(); ++i) {
    const std::uint8_t* ink = &inks.values[4 * i];
    const auto light = [&](int c) -> std::uint8_t {
      return ink[3] - ((255 - ink[c]) * ink[3] >> 8);
    };
    if (channels == 1) {
      image.values[i] = gray_level(light(2), light(1), light(0));
    } else {
      for (int c = 0; c < 3; ++c) image.values[3 * i + c] = light(2 - c);
    }
  }
  return image;
}

class JpegDecoder : public ImageDecoder {
 public:
  JpegDecoder(std::string_view bytes, Colors wanted) : ImageDecoder(bytes, wanted) {
    const JpegMarkers markers = walk_jpeg_markers(file);
    orientation = Orientation::from_exif(markers.exif);
    most_reduction = DCTSIZE;
    is_lossy = true;
    JpegReading reading(file);
    const jpeg_decompress_struct& state = reading.state;
    describe({state.image_height, state.image_width}, state.num_components == 1);
    // Huffman's code spends a bit or more on each block.
    if (!state.arith_code) require_bytes(std::ssize(file), size.area() / DCTSIZE2 / 8);
    if (!markers.ends_well) reading.verify();
  }

  ImagePart decode(ImageRegion region, Index reduction) const override {
    JpegReading reading(file);
    jpeg_decompress_struct& state = reading.state;
    const bool has_inks = state.num_components == 4;
    state.out_color_space = has_inks ? JCS_CMYK : channels == 1 ? JCS_GRAYSCALE : JCS_EXT_BGR;
    state.scale_num = 1;
    state.scale_denom = reduction;

    // Chroma is interpolated as if the image ended where the crop does, so that gets a margin.
    constexpr Index kMargin = 4;
    auto left = static_cast<JDIMENSION>(std::max<Index>(region.left - kMargin, 0));
    reading.run([&] {
      jpeg_start_decompress(&state);
      // The smoothing of a progressive image that lacks scans reaches further than any margin.
      if (state.progressive_mode) {
        left = 0;
      } else {
        JDIMENSION width = std::min<Index>(region.right() + kMargin, state.output_width) - left;
        jpeg_crop_scanline(&state, &left, &width);
      }
      if (region.top > 0) jpeg_skip_scanlines(&state, region.top);
    });

    Image image({region.size.height, state.output_width}, state.output_components);
    std::vector<JSAMPROW> rows(region.size.height);
    for (Index y = 0; y < region.size.height; ++y) rows[y] = image.at(y);
    reading.run([&] {
      for (std::size_t done = 0; done < rows.size();) {
        const JDIMENSION count = jpeg_read_scanlines(&state, &rows[done], rows.size() - done);
        if (count == 0) ERREXIT(&state, JERR_INPUT_EOF);
        done += count;
      }
    });
    return {has_inks ? from_inks(image, channels) : std::move(image), region.top, left};
  }
};

struct JpegOutput : jpeg_destination_mgr {
  JpegOutput() : jpeg_destination_mgr{} {
    init_destination = [](j_compress_ptr state) { keep(state, 0); };
    empty_output_buffer = [](j_compress_ptr state) -> boolean {
      keep(state, kBufferBytes);
      return TRUE;
    };
    term_destination = [](j_compress_ptr state) {
      keep(state, kBufferBytes - state->dest->free_in_buffer);
    };
  }

  static void keep(j_compress_ptr state, std::size_t count) {
    auto& output = static_cast<JpegOutput&>(*state->dest);
    if (!try_to_append(output.file, output.buffer.data(), count))
      ERREXIT(state, JERR_OUT_OF_MEMORY);
    output.next_output_byte = output.buffer.data();
    output.free_in_buffer = kBufferBytes;
  }

  static constexpr std::size_t kBufferBytes = 16384;
  std::array<JOCTET, kBufferBytes> buffer{};
  std::string file;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_jpeg(std::string_view file, Colors colors) {
  return std::make_unique<JpegDecoder>(file, colors);
}

std::string encode_jpeg(const Image& image) {
  JpegOutput output;
  JpegSession<jpeg_compress_struct> session;
  jpeg_compress_struct& state = session.state;
  session.run([&] {
    jpeg_create_compress(&state);
    state.dest = &output;
    state.image_height = image.size.height;
    state.image_width = image.size.width;
    state.input_components = static_cast<int>(image.channels);
    state.in_color_space = image.channels == 1 ? JCS_GRAYSCALE : JCS_EXT_BGR;
    jpeg_set_defaults(&state);
    jpeg_set_quality(&state, 95, TRUE);
    jpeg_start_compress(&state, TRUE);
    for (Index y = 0; y < image.size.height; ++y) {
      auto* row = const_cast<JSAMPROW>(image.at(y));
      jpeg_write_scanlines(&state, &row, 1);
    }
    jpeg_finish_compress(&state);
  });
  return std::move(output.file);
}

}  // namespace lockstep::inline data
