// Filters along the rows and then down the columns, in the order of both OpenCV and Pillow. Strips
// of rows are transposed for the first pass, so that both are sums of whole vectors, whatever the
// number of channels.
#include "data/images/resample.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.h"
#include "data/images/resampler.h"

#ifdef __x86_64__
#define LOCKSTEP_ALSO_FOR_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define LOCKSTEP_ALSO_FOR_AVX2
#endif

namespace lockstep::inline data {
namespace {

using Level = std::int16_t;
using EightLevels = Level __attribute__((vector_size(16)));
using EightSums = std::int32_t __attribute__((vector_size(32)));

// The rows of a strip, and the levels that are summed at once.
constexpr Index kStrip = 16;

Index whole_strips(Index count) { return (count + kStrip - 1) / kStrip * kStrip; }

struct PixelView {
  const std::uint8_t* row(Index index) const { return corner + index * stride; }

  const std::uint8_t* corner;
  Index stride;
  Index channels;
};

// A pass gives clamp((bias + sum((weight * level) >> product_shift)) >> shift, least, most).
struct PassRounding {
  int product_shift = 0;
  int bias = 0;
  int shift = 0;
  Level least = 0;
  Level most = 255;
};

constexpr PassRounding to_nearest_level(int shift) { return {0, 1 << (shift - 1), shift}; }

// Between the passes OpenCV keeps fractions and overshoots, and Pillow keeps bytes.
std::array<PassRounding, 2> roundings_of(Filter filter, const Taps& columns, const Taps& rows) {
  switch (filter) {
    case Filter::Bilinear: return {{{0, 0, 4, INT16_MIN, INT16_MAX}, {16, 2, 2}}};
    case Filter::Bicubic:
      return {{{0, 16, 5, INT16_MIN, INT16_MAX}, to_nearest_level(2 * kOpenCvWeightBits - 5)}};
    default: return {to_nearest_level(columns.weight_bits), to_nearest_level(rows.weight_bits)};
  }
}

// The weighted sum of lines of `length` levels, which is a multiple of kStrip.
[[gnu::always_inline]] inline void blend_lines(const Level* lines, Index length,
                                               std::span<const Tap> taps, PassRounding rounding,
                                               Level* result) {
  for (Index i = 0; i < length; i += kStrip) {
    EightSums sums[2] = {};
    for (const Tap& tap : taps) {
      for (Index half = 0; half < 2; ++half) {
        const Level* x = lines + tap.source * length + i + 8 * half;
        const EightSums levels{x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]};
        sums[half] += (levels * tap.weight) >> rounding.product_shift;
      }
    }
    for (Index half = 0; half < 2; ++half) {
      EightLevels levels =
          __builtin_convertvector((sums[half] + rounding.bias) >> rounding.shift, EightLevels);
      const EightLevels least = EightLevels{} + rounding.least;
      const EightLevels most = EightLevels{} + rounding.most;
      levels = levels < least ? least : levels;
      levels = levels > most ? most : levels;
      std::memcpy(result + i + 8 * half, &levels, sizeof levels);
    }
  }
}

// Both extents are multiples of 8. Three perfect shuffles transpose a tile of 8 by 8.
[[gnu::always_inline]] inline void transpose_levels(const Level* from, Index rows, Index columns,
                                                    Level* to) {
  for (Index top = 0; top < rows; top += 8) {
    for (Index left = 0; left < columns; left += 8) {
      EightLevels tile[4][8];
      for (Index i = 0; i < 8; ++i) std::memcpy(&tile[0][i], from + (top + i) * columns + left, 16);
      for (Index round = 0; round < 3; ++round) {
        for (Index i = 0; i < 4; ++i) {
          const EightLevels a = tile[round][i];
          const EightLevels b = tile[round][i + 4];
          tile[round + 1][2 * i] = EightLevels{a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
          tile[round + 1][2 * i + 1] = EightLevels{a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
        }
      }
      for (Index i = 0; i < 8; ++i) std::memcpy(to + (left + i) * rows + top, &tile[3][i], 16);
    }
  }
}

// Lists the sources that the taps read, and makes the taps count in that list.
std::vector<Index> compact_sources(Taps& taps) {
  std::vector<Index> sources;
  for (Tap& tap : taps.all) {
    if (sources.empty() || tap.source > sources.back()) sources.push_back(tap.source);
    tap.source += static_cast<std::int32_t>(std::ssize(sources) - 1 - sources.back());
  }
  return sources;
}

LOCKSTEP_ALSO_FOR_AVX2
void filter_pixels(PixelView source, Taps rows, const Taps& columns, Filter filter, Image& result) {
  const auto [across, down] = roundings_of(filter, columns, rows);
  const std::vector<Index> source_rows = compact_sources(rows);
  const Index source_levels = columns.length() * source.channels;
  const Index result_levels = result.size.width * source.channels;
  const Index source_length = whole_strips(source_levels);
  const Index result_length = whole_strips(result_levels);
  const Index pixel_length = kStrip * source.channels;
  const Index ring_rows = whole_strips(rows.each) + kStrip;

  std::vector<Level> strip(kStrip * std::max(source_length, result_length));
  std::vector<Level> transposed(kStrip * source_length);
  std::vector<Level> ring(ring_rows * result_length);  // The latest rows of the first pass.
  std::vector<Tap> ring_taps(rows.each);
  Index filtered = 0;
  for (Index y = 0; y < result.size.height; ++y) {
    for (; filtered <= rows.of(y).back().source; filtered += kStrip) {
      for (Index i = 0; i < std::min(kStrip, std::ssize(source_rows) - filtered); ++i) {
        std::copy_n(source.row(source_rows[filtered + i]), source_levels,
                    &strip[i * source_length]);
      }
      transpose_levels(strip.data(), kStrip, source_length, transposed.data());
      for (Index x = 0; x < result.size.width; ++x) {
        blend_lines(transposed.data(), pixel_length, columns.of(x), across,
                    &strip[x * pixel_length]);
      }
      transpose_levels(strip.data(), result_length, kStrip,
                       &ring[filtered % ring_rows * result_length]);
    }
    std::ranges::copy(rows.of(y), ring_taps.begin());
    for (Tap& tap : ring_taps) tap.source %= static_cast<std::int32_t>(ring_rows);
    blend_lines(ring.data(), result_length, ring_taps, down, strip.data());
    std::copy_n(strip.data(), result_levels, result.at(y));
  }
}

// `channels` is a number, or a constant that turns the copy of a pixel into a move or two.
void pick_pixels(PixelView source, const Taps& rows, const Taps& columns, auto channels,
                 Image& result) {
  std::uint8_t* pixel = result.at(0);
  for (const Tap& row : rows.all) {
    const std::uint8_t* line = source.row(row.source);
    for (const Tap& column : columns.all) {
      std::memcpy(pixel, line + column.source * channels, channels);
      pixel += channels;
    }
  }
}

bool lies_inside(const ImageRegion& region, Size size) {
  return region.top >= 0 && region.left >= 0 && region.size.height > 0 && region.size.width > 0 &&
         region.size.height <= size.height - region.top &&
         region.size.width <= size.width - region.left;
}

}  // namespace

Resampler::Resampler(const Resampling& resampling, Index reduction)
    : size_(resampling.window.size),
      only_crops_(reduction == 1 && resampling.from.size == resampling.to),
      filter_(only_crops_ ? Filter::Nearest : resampling.filter) {
  const auto& [from, to, window, filter, least_oversampling] = resampling;
  rows_ = filter_taps(filter_,
                      {from.top, from.size.height, to.height, window.top, size_.height, reduction});
  columns_ = filter_taps(
      filter_, {from.left, from.size.width, to.width, window.left, size_.width, reduction});
}

Image Resampler::operator()(const Image& part, Index top, Index left) const {
  const Index channels = part.channels;
  const PixelView source{part.at(rows_.start - top, columns_.start - left),
                         part.size.width * channels, channels};
  Image result(size_, channels);
  if (only_crops_) {
    for (Index y = 0; y < size_.height; ++y) {
      std::copy_n(source.row(y), size_.width * channels, result.at(y));
    }
  } else if (filter_ != Filter::Nearest) {
    filter_pixels(source, rows_, columns_, filter_, result);
  } else if (channels == 1) {
    pick_pixels(source, rows_, columns_, std::integral_constant<Index, 1>{}, result);
  } else if (channels == 3) {
    pick_pixels(source, rows_, columns_, std::integral_constant<Index, 3>{}, result);
  } else {
    pick_pixels(source, rows_, columns_, channels, result);
  }
  return result;
}

void check_resampling(const Resampling& resampling, Size size) {
  for (const auto& [region, whole] :
       {std::pair(resampling.from, size), std::pair(resampling.window, resampling.to)}) {
    if (lies_inside(region, whole)) continue;
    fail(
        "a region of height {} and width {} at row {}, column {} does not fit an image of height "
        "{} and width {}. Use a smaller crop, or resize the image first.",
        region.size.height, region.size.width, region.top, region.left, whole.height, whole.width);
  }
  if (resampling.window.size.height > kMostPixels / resampling.window.size.width) {
    fail("a result of height {} and width {} has more than {} pixels. Use a smaller size.",
         resampling.window.size.height, resampling.window.size.width, kMostPixels);
  }
}

Image resample(const Image& image, const Resampling& resampling) {
  check_resampling(resampling, image.size);
  return Resampler(resampling)(image);
}

}  // namespace lockstep::inline data
