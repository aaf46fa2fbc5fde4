// Telling an image file by its name, where its contents are not at hand.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "core/text.h"

namespace lockstep::inline data {

// True for "a.jpg" or "a.PNG", for example.
inline bool has_image_extension(std::string_view path) {
  constexpr std::array<std::string_view, 9> kExtensions{".jpg", ".jpeg", ".jfif", ".png", ".webp",
                                                        ".bmp", ".tif",  ".tiff", ".gif"};
  const std::size_t dot = path.rfind('.');
  constexpr std::size_t kLongestExtension = 5;
  return dot != std::string_view::npos && path.size() - dot <= kLongestExtension &&
         std::ranges::count(kExtensions, lower_case(std::string(path.substr(dot)))) > 0;
}

}  // namespace lockstep::inline data
