#include "data/images/resample.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "support/expect.h"
#include "unit/data/images/image_files.h"

namespace lockstep::test {
namespace {

constexpr int kFilterCount = 5;

double filter_shape(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::Bilinear || filter == Filter::AntialiasedBilinear) {
    return std::max(1 - x, 0.0);
  }
  const double a = filter == Filter::Bicubic ? -0.75 : -0.5;
  if (x <= 1) return (a + 2) * x * x * x - (a + 3) * x * x + 1;
  return x < 2 ? a * x * x * x - 5 * a * x * x + 8 * a * x - 4 * a : 0;
}

// What each of `from` pixels contributes to pixel `place` of `to`.
std::vector<double> exact_weights(Filter filter, Index from, Index to, Index place) {
  const bool antialiases = filter >= Filter::AntialiasedBilinear;
  const double step = static_cast<double>(from) / to;
  const Index beyond = antialiases ? 0 : 2;
  std::vector<double> weights(from);
  for (Index i = -beyond; i < from + beyond; ++i) {
    const double distance = i + 0.5 - (place + 0.5) * step;
    weights[std::clamp<Index>(i, 0, from - 1)] +=
        filter_shape(filter, antialiases ? distance / std::max(step, 1.0) : distance);
  }
  const double total = std::reduce(weights.begin(), weights.end());
  for (double& weight : weights) weight /= total;
  return weights;
}

Image exactly_resized(const Image& image, Size size, Filter filter) {
  Image result(size, image.channels);
  for (Index i = 0; i < size.area(); ++i) {
    const auto down = exact_weights(filter, image.size.height, size.height, i / size.width);
    const auto across = exact_weights(filter, image.size.width, size.width, i % size.width);
    for (Index c = 0; c < image.channels; ++c) {
      double sum = 0;
      for (Index y = 0; y < image.size.height; ++y) {
        if (down[y] == 0) continue;
        for (Index x = 0; x < image.size.width; ++x) sum += down[y] * across[x] * image.at(y, x)[c];
      }
      result.values[i * image.channels + c] = std::clamp(std::lround(sum), 0L, 255L);
    }
  }
  return result;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(images)

BOOST_DATA_TEST_CASE(filters_follow_their_formulas, boost::unit_test::data::xrange(1, kFilterCount),
                     number) {
  const auto filter = static_cast<Filter>(number);
  std::mt19937 random(number);
  for (int trial = 0; trial < 24; ++trial) {
    Image image = noise_image({70, 50}, std::array{1, 3, 10}[trial % 3]);
    // No overshoot is clipped between the passes at this contrast.
    for (std::uint8_t& level : image.values) level = 64 + level / 2;
    const ImageRegion from = random_region(image.size, random);
    const Size to = random_region({60, 40}, random).size;
    BOOST_TEST(largest_difference(resample(image, Resampling::resize(from, to, filter)),
                                  exactly_resized(cut_out(image, from), to, filter)) <= 1);
  }
}

BOOST_AUTO_TEST_CASE(nearest_takes_the_pixel_under_the_top_left_corner) {
  const Image image = image_of({2, 5}, 1, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
  const Image result = resample(image, Resampling::resize({0, 0, {2, 5}}, {3, 3}, Filter::Nearest));
  BOOST_TEST(largest_difference(result, image_of({3, 3}, 1, {0, 1, 3, 0, 1, 3, 5, 6, 8})) == 0);
}

BOOST_DATA_TEST_CASE(a_window_is_a_crop_of_the_whole_result,
                     boost::unit_test::data::xrange(kFilterCount), number) {
  std::mt19937 random(number);
  for (int trial = 0; trial < 100; ++trial) {
    const Image image = noise_image({120, 60}, 1 + trial % 5);
    const ImageRegion from = random_region(image.size, random);
    const Size to = trial % 10 == 0 ? from.size : random_region({100, 100}, random).size;
    auto resampling = Resampling::resize(from, to, static_cast<Filter>(number));
    const Image whole = resample(image, resampling);
    if (to == from.size) BOOST_TEST(largest_difference(whole, cut_out(image, from)) == 0);
    resampling.window = random_region(to, random);
    const Image window = resample(image, resampling);
    BOOST_TEST(largest_difference(window, cut_out(whole, resampling.window)) == 0);
  }
}

BOOST_DATA_TEST_CASE(a_flat_image_stays_flat_at_any_scale,
                     boost::unit_test::data::xrange(kFilterCount), number) {
  for (const auto& [from, to] :
       {std::pair<Size, Size>{{30000, 2}, {1, 7}}, {{1, 30000}, {40, 3}}}) {
    const Image image = image_of(from, 1, std::vector<std::uint8_t>(from.area(), 255));
    const auto resampling = Resampling::resize({0, 0, from}, to, static_cast<Filter>(number));
    BOOST_TEST(std::ranges::min(resample(image, resampling).values) == 255);
  }
}

BOOST_AUTO_TEST_CASE(a_crop_outside_the_image_is_refused) {
  const Image image = noise_image({8, 6}, 3);
  for (const ImageRegion region :
       {ImageRegion{1, 0, {8, 6}}, ImageRegion{0, -1, {2, 2}}, ImageRegion{0, 0, {0, 2}}}) {
    expect_error([&] { resample(image, Resampling::crop(region)); }, {"height 8 and width 6"});
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace lockstep::test
