// The first frame of a GIF, through giflib.
#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <span>

#include "data/images/bytes.h"
#include "data/images/codecs.h"
#include "data/images/pixels.h"

namespace lockstep::inline data {
namespace {

void close_gif(GifFileType* gif) { DGifCloseFile(gif, nullptr); }

// Owns giflib's state, and turns its errors into Errors. It starts at the first frame's data.
class GifReading {
 public:
  explicit GifReading(std::string_view file) : file_(file), rest_(file) {
    int error = 0;
    gif_.reset(DGifOpen(this, take_bytes, &error));
    if (!gif_) report(error);
    for (GifRecordType record{}; record != IMAGE_DESC_RECORD_TYPE;) {
      // A byte that starts no record is passed over, as browsers and Pillow do.
      if (DGifGetRecordType(gif_.get(), &record) == GIF_ERROR &&
          gif_->Error != D_GIF_ERR_WRONG_RECORD) {
        report(gif_->Error);
      }
      if (record == TERMINATE_RECORD_TYPE) fail_damaged("GIF", "it has no frame");
      if (record == EXTENSION_RECORD_TYPE) read_extension();
    }
    check(DGifGetImageDesc(gif_.get()));
  }
  GifReading(const GifReading&) = delete;
  GifReading& operator=(const GifReading&) = delete;

  ImageRegion frame() const {
    const GifImageDesc& image = gif_->Image;
    return {image.Top, image.Left, {image.Height, image.Width}};
  }

  // The screen grows to hold a frame that reaches beyond it.
  Size screen() const {
    return {std::max<Index>(gif_->SHeight, frame().bottom()),
            std::max<Index>(gif_->SWidth, frame().right())};
  }

  // A file without a palette holds grey levels.
  Image palette() const {
    const ColorMapObject* map = gif_->Image.ColorMap ? gif_->Image.ColorMap : gif_->SColorMap;
    Image entries(kPaletteSize, 3);
    for (int i = 0; i < (map ? map->ColorCount : kPaletteSize.width); ++i) {
      const auto level = static_cast<GifByteType>(i);
      const auto [red, green, blue] = map ? map->Colors[i] : GifColorType{level, level, level};
      std::ranges::copy(std::array{blue, green, red}, entries.at(0, i));
    }
    return entries;
  }

  // Returns the number of bytes that the frame's data take, without decoding them.
  Index skip_frame() {
    const Index before = std::ssize(rest_);
    GifByteType* block = nullptr;
    do {
      check(DGifGetCodeNext(gif_.get(), &block));
    } while (block != nullptr);
    return before - std::ssize(rest_);
  }

  // Around the frame lies its transparent index, or else 0.
  Image read_indices() {
    struct Pass {
      Index first_row;
      Index step;
    };
    static constexpr Pass kInterlaced[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}};
    static constexpr Pass kInOrder[] = {{0, 1}};
    using Passes = std::span<const Pass>;

    Image indices(screen(), 1);
    std::ranges::fill(indices.values, std::max(control_.TransparentColor, 0));
    const ImageRegion place = frame();
    for (const Pass pass : gif_->Image.Interlace ? Passes(kInterlaced) : Passes(kInOrder)) {
      for (Index y = place.top + pass.first_row; y < place.bottom(); y += pass.step) {
        check(DGifGetLine(gif_.get(), indices.at(y, place.left), gif_->Image.Width));
      }
    }
    return indices;
  }

 private:
  static int take_bytes(GifFileType* gif, GifByteType* bytes, int count) {
    auto& reading = *static_cast<GifReading*>(gif->UserData);
    const auto taken = static_cast<int>(reading.rest_.copy(reinterpret_cast<char*>(bytes), count));
    reading.rest_.remove_prefix(taken);
    if (taken < count) reading.is_cut_short_ = true;
    return taken;
  }

  void read_extension() {
    int kind = 0;
    GifByteType* block = nullptr;  // Its first byte is its length.
    check(DGifGetExtension(gif_.get(), &kind, &block));
    if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr) {
      DGifExtensionToGCB(block[0], block + 1, &control_);
    }
    while (block != nullptr) check(DGifGetExtensionNext(gif_.get(), &block));
  }

  void check(int result) const {
    if (result == GIF_ERROR) report(gif_->Error);
  }

  [[noreturn]] void report(int error) const {
    if (is_cut_short_) fail_cut_short(file_);
    const bool is_in_data = error == D_GIF_ERR_IMAGE_DEFECT || error == D_GIF_ERR_EOF_TOO_SOON;
    fail_damaged("GIF", is_in_data ? "its data are damaged" : "its header is damaged");
  }

  std::string_view file_;
  std::string_view rest_;
  bool is_cut_short_ = false;
  GraphicsControlBlock control_{.TransparentColor = NO_TRANSPARENT_COLOR};
  Handle<GifFileType*, close_gif> gif_;
};

class GifDecoder : public ImageDecoder {
 public:
  GifDecoder(std::string_view bytes, Colors wanted) : ImageDecoder(bytes, wanted) {
    GifReading reading(file);
    describe(reading.screen(), colors == Colors::Labels);
    const Size frame = reading.frame().size;
    if (frame.area() == 0) fail_damaged("GIF", "its first frame is empty");
    require_filled_canvas(frame);
    constexpr Index kBestLzwRatio = 2731;  // A code of 12 bits stands for up to 4,096 pixels.
    require_bytes(reading.skip_frame(), frame.area() / kBestLzwRatio);
  }

  ImagePart decode(ImageRegion /*region*/, Index /*reduction*/) const override {
    GifReading reading(file);
    Image indices = reading.read_indices();
    if (colors == Colors::Labels) return {std::move(indices)};
    return {apply_palette(indices, with_channels(reading.palette(), channels))};
  }
};

}  // namespace

std::unique_ptr<ImageDecoder> open_gif(std::string_view file, Colors colors) {
  return std::make_unique<GifDecoder>(file, colors);
}

}  // namespace lockstep::inline data
