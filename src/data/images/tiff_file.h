// libtiff's handle for a file in memory.
#pragma once

#include <tiffio.h>

#include <array>
#include <cstdarg>
#include <string_view>

#include "core/handle.h"
#include "lockstep/shape.h"

namespace lockstep::inline data {

// It stands at the first page. libtiff's errors are kept here and its warnings are dropped, so
// nothing is printed, and threads that each have their own TiffFile share nothing.
class TiffFile {
 public:
  // Throws Error if the page's tags are damaged or cut short.
  explicit TiffFile(std::string_view bytes);
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;

  TIFF* get() const { return tiff_.get(); }

  // `Value` must be the type that libtiff has for this tag.
  template <class Value>
  Value field(std::uint32_t tag, Value otherwise) const {
    TIFFGetField(get(), tag, &otherwise);
    return otherwise;
  }

  // Throws Error with the reason why a call to libtiff has failed.
  [[noreturn]] void report() const;

 private:
  static tmsize_t read(thandle_t self, void* bytes, tmsize_t count);
  static toff_t seek(thandle_t self, toff_t offset, int origin);
  static int keep_error(TIFF*, void* self, const char*, const char* format, va_list arguments);

  std::string_view bytes_;
  toff_t position_ = 0;
  bool is_cut_short_ = false;
  std::array<char, 256> reason_{"its data are damaged"};
  Handle<TIFF*, TIFFClose> tiff_;
};

}  // namespace lockstep::inline data
