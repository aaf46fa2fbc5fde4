// Reading and writing the bytes of an image file.
#pragma once

#include <cstdint>
#include <new>
#include <string>
#include <string_view>

#include "core/error.h"

namespace lockstep::inline data {

[[noreturn]] inline void fail_cut_short(std::string_view file) {
  fail("the image is cut short: the file ends after {}. Copy or download it again.",
       counted(std::ssize(file), "byte"));
}

// Each read throws Error if the file ends too early.
inline std::string_view bytes_at(std::string_view file, Index offset, Index count) {
  if (count > std::ssize(file) - offset) fail_cut_short(file);
  return file.substr(offset, count);
}

inline Index big_endian(std::string_view file, Index offset, Index count) {
  Index number = 0;
  for (const char byte : bytes_at(file, offset, count)) {
    number = number << 8 | static_cast<std::uint8_t>(byte);
  }
  return number;
}

inline Index little_endian(std::string_view file, Index offset, Index count) {
  Index number = 0;
  int shift = 0;
  for (const char byte : bytes_at(file, offset, count)) {
    number |= Index{static_cast<std::uint8_t>(byte)} << shift;
    shift += 8;
  }
  return number;
}

inline const std::uint8_t* unsigned_bytes(std::string_view file) {
  return reinterpret_cast<const std::uint8_t*>(file.data());
}

// For a C library's callback, which no exception may leave.
inline bool try_to_append(std::string& file, const std::uint8_t* bytes, std::size_t count) {
  try {
    file.append(reinterpret_cast<const char*>(bytes), count);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace lockstep::inline data
