#include "data/images/tiff_file.h"

#include <algorithm>
#include <cstdio>

#include "data/images/bytes.h"
#include "data/images/codecs.h"

namespace lockstep::inline data {

TiffFile::TiffFile(std::string_view bytes) : bytes_(bytes) {
  const Handle<TIFFOpenOptions*, TIFFOpenOptionsFree> options(TIFFOpenOptionsAlloc());
  if (!options) throw std::bad_alloc();
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_error, this);
  TIFFOpenOptionsSetWarningHandlerExtR(
      options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
  const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; };
  const auto close = [](thandle_t) { return 0; };
  const auto size = [](thandle_t self) -> toff_t {
    return static_cast<TiffFile*>(self)->bytes_.size();
  };
  tiff_.reset(TIFFClientOpenExt("TIFF", "r", this, read, write, seek, close, size, nullptr, nullptr,
                                options.get()));
  // libtiff goes on without a tag that it could not read, though that may be the palette.
  if (!tiff_ || is_cut_short_) report();
}

void TiffFile::report() const {
  if (is_cut_short_) fail_cut_short(bytes_);
  fail_damaged("TIFF", reason_.data());
}

tmsize_t TiffFile::read(thandle_t self, void* bytes, tmsize_t count) {
  auto& file = *static_cast<TiffFile*>(self);
  const toff_t start = std::min<toff_t>(file.position_, file.bytes_.size());
  const auto taken =
      static_cast<tmsize_t>(file.bytes_.copy(static_cast<char*>(bytes), count, start));
  file.position_ += taken;
  if (taken < count) file.is_cut_short_ = true;
  return taken;
}

toff_t TiffFile::seek(thandle_t self, toff_t offset, int origin) {
  auto& file = *static_cast<TiffFile*>(self);
  if (origin == SEEK_CUR) offset += file.position_;
  if (origin == SEEK_END) offset += file.bytes_.size();
  return file.position_ = offset;
}

int TiffFile::keep_error(TIFF*, void* self, const char*, const char* format, va_list arguments) {
  auto& reason = static_cast<TiffFile*>(self)->reason_;
  std::vsnprintf(reason.data(), reason.size(), format, arguments);
  std::ranges::replace(reason, '\n', ' ');
  return 1;  // This keeps the message from libtiff's global handler, which prints.
}

}  // namespace lockstep::inline data
