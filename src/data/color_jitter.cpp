#include "data/color_jitter.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"

namespace lockstep::inline data {
namespace {

std::uint8_t to_byte(float value) {
  return static_cast<std::uint8_t>(std::clamp(value + 0.5F, 0.0F, 255.0F));
}

float luma(const std::uint8_t* pixel) {
  return 0.114F * pixel[0] + 0.587F * pixel[1] + 0.299F * pixel[2];
}

void for_each_triple(Image& image, const auto& visit) {
  for (std::size_t i = 0; i < image.values.size(); i += 3) visit(&image.values[i]);
}

// Multiplies each value's distance from `centre`.
void stretch(Image& image, float centre, float factor) {
  std::array<std::uint8_t, 256> table{};
  for (int i = 0; i < 256; ++i) table[i] = to_byte(centre + factor * (i - centre));
  for (std::uint8_t& value : image.values) value = table[value];
}

float mean_luma(Image& image, bool has_colors) {
  const auto count = static_cast<double>(image.values.size());
  if (!has_colors)
    return static_cast<float>(std::reduce(image.values.begin(), image.values.end(), 0.0) / count);
  double total = 0;
  for_each_triple(image, [&](const std::uint8_t* pixel) { total += luma(pixel); });
  return static_cast<float>(3 * total / count);
}

void saturate(Image& image, float factor) {
  for_each_triple(image, [&](std::uint8_t* pixel) {
    const float gray = luma(pixel);
    for (int i = 0; i < 3; ++i) pixel[i] = to_byte(gray + factor * (pixel[i] - gray));
  });
}

// Hues count in sixths of a turn: red is 0, green 2 and blue 4.
void turn_hue(Image& image, float turns) {
  for_each_triple(image, [&](std::uint8_t* pixel) {
    const auto [blue, green, red] = std::array<int, 3>{pixel[0], pixel[1], pixel[2]};
    const int most = std::max({blue, green, red});
    const auto range = static_cast<float>(most - std::min({blue, green, red}));
    if (range == 0) return;
    const float hue = 6 * turns + (most == red     ? (green - blue) / range
                                   : most == green ? 2 + (blue - red) / range
                                                   : 4 + (red - green) / range);
    for (int i = 0; i < 3; ++i) {
      const float distance = std::abs(hue - (4 - 2 * i));
      pixel[i] = to_byte(
          most - range * std::clamp(std::min(distance, std::abs(6 - distance)) - 1, 0.0F, 1.0F));
    }
  });
}

}  // namespace

void check_color_jitter(const proto::ColorJitterParameter& config) {
  for (const float strength : {config.brightness(), config.contrast(), config.saturation()}) {
    if (!(strength >= 0 && strength <= 100))
      fail("color_jitter's brightness, contrast and saturation must be from 0 to 100.");
  }
  if (!(config.hue() >= 0 && config.hue() <= 0.5))
    fail("color_jitter's hue must be from 0 to 0.5.");
}

void jitter_colors(Image& image, bool has_colors, const proto::ColorJitterParameter& config,
                   Rng& rng) {
  enum Change { kBrightness, kContrast, kSaturation, kHue };
  const std::array strengths{config.brightness(), config.contrast(), config.saturation(),
                             config.hue()};
  std::array order{kBrightness, kContrast, kSaturation, kHue};
  for (int i = 3; i > 0; --i) std::swap(order[i], order[rng.below(i + 1)]);
  for (const Change change : order) {
    const float strength = strengths[change];
    if (strength == 0 || (change >= kSaturation && !has_colors)) continue;
    const auto factor = static_cast<float>(rng.between(std::max(1 - strength, 0.0F), 1 + strength));
    switch (change) {
      case kBrightness: stretch(image, 0, factor); break;
      case kContrast: stretch(image, mean_luma(image, has_colors), factor); break;
      case kSaturation: saturate(image, factor); break;
      case kHue: turn_hue(image, factor - 1); break;
    }
  }
}

}  // namespace lockstep::inline data
